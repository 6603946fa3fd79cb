//! Keeps the secrets on the command line out of everything that is printed.
//!
//! The connectors never print theirs. This covers what they can't know about: a mistyped argument
//! that an error quotes, or a client library's own message.

use std::{ffi::OsString, sync::OnceLock};

use percent_encoding::percent_decode_str;

/// A setting whose key has one of these in it holds a secret.
const WORDS: [&str; 7] = [
    "password",
    "secret",
    "token",
    "jaas",
    "credential",
    "key.pem",
    "oauthbearer.config",
];
/// Hiding a shorter text would garble messages, and so give it away.
const MIN_LEN: usize = 4;

static SECRETS: OnceLock<Vec<String>> = OnceLock::new();

pub fn learn(arguments: impl Iterator<Item = OsString>) {
    let arguments = arguments.map(|argument| argument.to_string_lossy().into_owned());
    let mut secrets: Vec<_> = arguments.flat_map(|argument| find(&argument)).collect();
    secrets.retain(|secret| secret.len() >= MIN_LEN);
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    _ = SECRETS.set(secrets);
}

pub fn hide(text: &str) -> String {
    let secrets = SECRETS.get().into_iter().flatten();
    secrets.fold(text.to_owned(), |text, secret| {
        text.replace(secret, "<secret>")
    })
}

fn find(argument: &str) -> Vec<String> {
    let mut found = Vec::new();
    let url = argument.split_once("://").map(|(_, rest)| rest);
    let user = url.and_then(|rest| rest.rsplit_once('@'));
    // The whole of `user:password`, since a common user name may be a common word too.
    found.extend(user.map(|(user, _)| user));

    let query = url.and_then(|rest| rest.split_once('?'));
    let settings = query.into_iter().flat_map(|(_, query)| query.split('&'));
    let lone = argument
        .strip_prefix("--")
        .and_then(|flag| flag.split_once('='));
    for setting in settings
        .chain([argument])
        .chain(lone.map(|(_, setting)| setting))
    {
        let Some((key, value)) = setting.split_once('=') else {
            continue;
        };
        let key = key.to_ascii_lowercase();
        let is_place = key.contains('/')
            || ["file", "url", "location"]
                .iter()
                .any(|end| key.ends_with(end));
        if !is_place && WORDS.iter().any(|word| key.contains(word)) {
            found.push(value);
        }
    }
    let decoded = |secret: &str| percent_decode_str(secret).decode_utf8_lossy().into_owned();
    found
        .iter()
        .flat_map(|secret| [secret.to_string(), decoded(secret)])
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_found_in_options_and_urls() {
        for (argument, secret) in [
            ("sasl.password=a=b&c", "a=b&c"),
            ("--sink-option=SASL.JAAS.CONFIG=x y", "x y"),
            ("pulsar://h/t?a=1&token=x%2By&b=2", "x+y"),
            ("s3://me:p/w@bucket", "me:p/w"),
        ] {
            assert!(find(argument).contains(&secret.into()), "{argument}");
        }
        for argument in [
            "client.id=me",
            "token.file=/a/b",
            "kafka://h/tokens?acks=all",
        ] {
            assert_eq!(find(argument), [""; 0]);
        }
    }
}
