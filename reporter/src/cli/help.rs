//! `sledger --help`, with the commands under who needs them. clap has only one heading for them all.

use clap::Command;

/// `audiences` says how many of the commands, in their order, are for whom.
pub fn grouped(sledger: Command, audiences: &[(&str, usize)]) -> Command {
    let (heading, literal) = (sledger.get_styles().get_header(), sledger.get_styles().get_literal());
    let width = sledger.get_subcommands().map(|command| command.get_name().len()).max().unwrap_or(0);
    // A command has its description only once it is built.
    let mut built = sledger.clone();
    built.build();
    let mut lines = built.get_subcommands().map(|command| {
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        format!("  {literal}{:<width$}{literal:#}  {about}\n", command.get_name())
    });
    let lists = String::from_iter(audiences.iter().map(|(audience, commands)| {
        let list = String::from_iter(lines.by_ref().take(*commands));
        format!("{heading}Commands for {audience}:{heading:#}\n{list}\n")
    }));
    drop(lines);
    let template = format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{lists}{heading}Options:{heading:#}\n{{options}}{{after-help}}"
    );
    sledger.help_template(template)
}
