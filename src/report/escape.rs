//! The escapers that `askama.toml` applies to every value in a report's template.

use std::fmt::{self, Write};

use askama::filters::Escaper;

use super::{markdown, terminal};

/// For HTML and SVG. Line breaks are kept.
#[derive(Clone, Copy)]
pub struct Markup;

#[derive(Clone, Copy)]
pub struct Markdown;

impl Escaper for Markup {
    fn write_escaped_str<W: Write>(&self, mut writer: W, text: &str) -> fmt::Result {
        for (index, line) in text.split('\n').enumerate() {
            if index > 0 {
                writer.write_char('\n')?;
            }
            for character in terminal::sanitize_line(line).chars() {
                match character {
                    '<' => writer.write_str("&lt;"),
                    '>' => writer.write_str("&gt;"),
                    '&' => writer.write_str("&amp;"),
                    '"' => writer.write_str("&quot;"),
                    character => writer.write_char(character),
                }?;
            }
        }
        Ok(())
    }
}

impl Escaper for Markdown {
    fn write_escaped_str<W: Write>(&self, mut writer: W, text: &str) -> fmt::Result {
        writer.write_str(&markdown::escape_inline(text))
    }
}
