//! The top-level help, which groups the commands by task.

use clap::Command;
use clap::builder::StyledStr;

pub const MAX_WIDTH: usize = 100;

/// Each heading, with the names of its commands in order.
const GROUPS: [(&str, &[&str]); 6] = [
    ("Daily commands", &["converge", "certify", "status", "show", "verify"]),
    ("Steer a review", &["resolve", "add", "undo", "budget", "allow"]),
    ("Build and audit", &["build", "audit"]),
    ("Work with a team", &["push", "pull", "watch", "queue", "approve", "reject"]),
    (
        "Report and measure",
        &["list", "report", "plot", "export", "stats", "digest", "calibrate", "learn", "lessons"],
    ),
    ("Set up", &["demo", "init", "doctor"]),
];
/// The heading of the commands that [`GROUPS`] does not name.
const DEFAULT_HEADING: &str = "Other commands";

/// Replaces the flat list of subcommands in the help of `command` with one list per group.
pub fn group_commands(command: Command) -> Command {
    let is_ungrouped = |subcommand: &&Command| {
        GROUPS.iter().all(|(_, names)| !names.contains(&subcommand.get_name()))
    };
    let groups = GROUPS.iter().map(|(heading, names)| {
        (*heading, Vec::from_iter(names.iter().filter_map(|name| command.find_subcommand(name))))
    });
    let ungrouped = command.get_subcommands().filter(is_ungrouped).collect();
    let heading_style = *command.get_styles().get_header();
    let mut lists = Vec::new();
    for (heading, subcommands) in groups.chain([(DEFAULT_HEADING, ungrouped)]) {
        let list = render_list(&subcommands);
        lists.push(format!("{heading_style}{heading}:{heading_style:#}\n{}", list.ansi()));
    }
    command.before_help(lists.join("\n").trim_end().to_owned()).help_template(format!(
        "{{about-with-newline}}\n{{usage-heading}} {{usage}}\n\n{{before-help}}\
         {heading_style}Options:{heading_style:#}\n{{options}}{{after-help}}"
    ))
}

/// Lets clap align, wrap and style the name and the summary of each of `subcommands`.
fn render_list(subcommands: &[&Command]) -> StyledStr {
    let in_order = subcommands.iter().enumerate();
    let in_order = in_order.map(|(index, &subcommand)| subcommand.clone().display_order(index));
    Command::new("group")
        .subcommands(in_order)
        .disable_help_subcommand(true)
        .max_term_width(MAX_WIDTH)
        .help_template("{subcommands}")
        .render_help()
}
