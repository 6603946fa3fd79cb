//! The tool's names for the library's settings, as errors and warnings give them.

use std::sync::LazyLock;

use clap::CommandFactory;
use connector_base::config::Setting;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::args::Cli;

/// The settings whose flag has another name. Any other flag is its setting's name with dashes.
const RENAMED: [(&str, &str); 11] = [
    ("checkpoint", "checkpoint-dir"),
    ("checkpoints", "checkpoint-dir"),
    ("idle_after", "idle-timeout"),
    ("interval", "checkpoint-interval"),
    ("keep_bad_lines", "bad-records"),
    ("on_error", "bad-records"),
    ("partition_key_by", "key-field"),
    ("start", "from"),
    ("start_from_group", "from group"),
    ("stop", "until"),
    ("subscription", "group"),
];

/// The options of a URL that share their name with a flag that means something else.
const ONLY_IN_URLS: [&str; 1] = ["schema"];

/// What would end a value in an endpoint's URL, or be decoded in it.
const RESERVED: &AsciiSet = &CONTROLS.add(b'&').add(b'%').add(b' ');

/// The flag or the URL option that changes `setting`, if the tool has one.
pub fn spell_setting(setting: &Setting) -> Option<String> {
    let name = setting.name();
    let flag = match RENAMED.iter().find(|(library, _)| *library == name) {
        Some((_, flag)) => Some((*flag).to_owned()),
        None if ONLY_IN_URLS.contains(&name) => None,
        None => Some(name.replace('_', "-")).filter(|flag| is_flag(flag)),
    };
    match (flag, setting.advised_value()) {
        (Some(flag), None | Some("true")) => Some(format!("--{flag}")),
        (Some(flag), Some(value)) => Some(format!("--{flag} {value}")),
        // A source's name is no option in the library, but the tool takes it like one.
        (None, _) if !setting.is_option() && name != "name" => None,
        (None, None) => Some(format!("?{name}=... in the URL")),
        (None, Some(value)) => {
            let value = utf8_percent_encode(value, RESERVED);
            Some(format!("?{name}={value} in the URL"))
        }
    }
}

fn is_flag(flag: &str) -> bool {
    // Each bad record may bring a message, and building the command is slow.
    static COMMAND: LazyLock<clap::Command> = LazyLock::new(Cli::command);
    COMMAND
        .get_subcommands()
        .flat_map(clap::Command::get_arguments)
        .any(|argument| argument.get_long() == Some(flag))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_is_named_by_its_flag_or_else_as_an_option_of_the_url() {
        for (setting, expected) in [
            (
                Setting::option("skip_lost_records").value(true),
                "--skip-lost-records",
            ),
            (
                Setting::option("read_path").value("auto"),
                "--read-path auto",
            ),
            (Setting::new("idle_after"), "--idle-timeout"),
            (Setting::option("schema"), "?schema=... in the URL"),
            (Setting::option("ca_file"), "?ca_file=... in the URL"),
            (
                Setting::new("name").value("kafka://h:1?pattern=a&b"),
                "?name=kafka://h:1?pattern=a%26b in the URL",
            ),
        ] {
            assert_eq!(spell_setting(&setting).unwrap(), expected);
        }
        assert_eq!(spell_setting(&Setting::new("runtime")), None);
    }

    #[test]
    fn every_renamed_flag_exists() {
        for (_, spelled) in RENAMED {
            let flag = spelled.split(' ').next().unwrap();
            assert!(is_flag(flag), "{flag}");
        }
    }
}
