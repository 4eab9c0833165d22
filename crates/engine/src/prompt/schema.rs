//! The JSON Schemas of replies and tool arguments, derived from the types that parse them.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use super::reply::{FixReply, PlanReply, ReviewReply, TurnReply, WithEdits};

/// The keywords that every provider's strict mode accepts, in the order in which they are written.
const STRICT_KEYWORDS: [&str; 5] = ["type", "description", "enum", "items", "properties"];

pub fn get_review_schema() -> Value {
    generate_strict_schema::<ReviewReply>()
}

/// An implementer that has no file tools answers `with_edits`.
pub fn get_fix_schema(with_edits: bool) -> Value {
    generate_editor_schema::<FixReply>(with_edits)
}

pub fn get_turn_schema(with_edits: bool) -> Value {
    generate_editor_schema::<TurnReply>(with_edits)
}

pub fn get_plan_schema() -> Value {
    generate_strict_schema::<PlanReply>()
}

/// The schema of `T`, in which every property is required and none is nullable.
pub fn generate_strict_schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
    let generator = settings.with_transform(RecursiveTransform(make_strict)).into_generator();
    let mut schema = generator.into_root_schema_for::<T>();
    make_strict(&mut schema);
    schema.to_value()
}

fn generate_editor_schema<T: JsonSchema>(with_edits: bool) -> Value {
    if with_edits {
        generate_strict_schema::<WithEdits<T>>()
    } else {
        generate_strict_schema::<T>()
    }
}

fn make_strict(schema: &mut Schema) {
    let Some(object) = schema.as_object_mut() else { return };
    let entries = STRICT_KEYWORDS
        .iter()
        .filter_map(|key| Some(((*key).to_owned(), object.get(*key)?.clone())));
    *object = entries.collect();
    if let Some(Value::Array(types)) = object.get("type") {
        object["type"] = types[0].clone();
    }
    if let Some(Value::Object(properties)) = object.get("properties") {
        let required = json!(properties.keys().collect::<Vec<_>>());
        // A type's own doc comment is for programmers.
        object.shift_remove("description");
        object
            .extend([("required".into(), required), ("additionalProperties".into(), false.into())]);
    }
}
