//! Puts an error of the API's into the words of the command line, which has flags where a request has fields.

/// The fields whose flags have other names. Any other flag is its field's name, with dashes.
const FLAGS: [(&str, &str); 17] = [
    ("deadline", "--by"),
    ("within_s", "--within"),
    ("duration_s", "--for"),
    ("end", "--until"),
    ("size_bytes", "--size"),
    ("rate_bps", "--rate"),
    ("burst_bps", "--burst"),
    ("max_rate_bps", "--max-rate"),
    ("quota_bps", "--quota"),
    ("max_rtt_us", "--max-rtt"),
    ("min_age_s", "--min-age"),
    ("expires_in_s", "--expires-in"),
    ("reservation_id", "--reservation"),
    ("labels", "--label"),
    ("markers", "--marker"),
    ("files", "--files-from"),
    ("files_from", "--source-list"),
];

/// The flag for a field such as `options.max_delete` or `files[3]`, if the command has one.
fn flag(field: &str, command: &clap::Command) -> Option<String> {
    let name = field.trim_start_matches("options.").split('[').next()?;
    let other = FLAGS.iter().find(|(field, _)| *field == name).map(|(_, flag)| flag.to_string());
    let is_flag = |flag: &String| command.get_arguments().any(|arg| arg.get_long() == flag.strip_prefix("--"));
    other.into_iter().chain([format!("--{}", name.replace('_', "-"))]).find(is_flag)
}

/// Names flags in place of the fields in `detail`, and the flag for the `field` at fault if it does not do so already.
pub(crate) fn in_terms_of(command: &clap::Command, detail: &str, field: Option<&str>) -> String {
    let mut text = detail.to_owned();
    for quoted in detail.split('`').skip(1).step_by(2) {
        flag(quoted, command).into_iter().for_each(|flag| text = text.replace(&format!("`{quoted}`"), &flag));
    }
    match field.and_then(|field| flag(field, command)).filter(|flag| !text.contains(flag)) {
        Some(flag) => format!("{flag}: {text}"),
        None => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_becomes_its_flag_only_in_a_command_that_has_one() {
        let command =
            clap::Command::new("copy").args(["within", "by", "max-delete"].map(|it| clap::Arg::new(it).long(it)));
        let reworded = |detail, field| in_terms_of(&command, detail, field);
        assert_eq!(reworded("give `deadline` or `within_s`", Some("within_s")), "give --by or --within");
        assert_eq!(reworded("too many", Some("options.max_delete")), "--max-delete: too many");
        assert_eq!(
            reworded("see `spanlease list`, or `rate_bps`", Some("source.path")),
            "see `spanlease list`, or `rate_bps`"
        );
    }
}
