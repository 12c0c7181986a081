//! Keeps secrets out of what savecheck prints and stores.
//!
//! A secret is the value of a variable or an argument whose name ends in the word token, key, secret
//! or password, if it is long enough; or the password in a URL. It is shown as `{secret:NAME}`, where
//! `NAME` is the variable from which a replay takes it.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use parking_lot::RwLock;
use regex_lite::{Captures, Regex};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::text::visible;

const SHORTEST: usize = 8;
/// The name for the password of a URL that no variable holds.
const IN_A_URL: &str = "URL_PASSWORD";

static URL: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(://[^\s:/?#'"]*:)((?:\{secret:\w+\}|[^\s/'"])+)@"#));
static MASK: LazyLock<Regex> = LazyLock::new(|| pattern(r"\{secret:(\w+)\}"));
static KNOWN: LazyLock<RwLock<Secrets>> = LazyLock::new(|| {
    let mut secrets = Secrets::default();
    let variables =
        std::env::vars_os().map(|(name, value)| [name, value].map(|it| it.display().to_string()));
    BTreeSet::from_iter(variables)
        .iter()
        .for_each(|[name, value]| secrets.learn_variable(name, value));
    secrets.learn_words(&Vec::from_iter(std::env::args_os().map(|it| it.display().to_string())));
    secrets.into()
});

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

/// Finds the secrets in a command or in a scenario file. Those in savecheck's own environment and
/// arguments are known from the start.
pub fn learn(text: &str) {
    KNOWN.write().learn_text(text);
}

pub fn mask(text: &str) -> String {
    KNOWN.read().mask(text)
}

/// A copy of `value` with no secret in any of its texts.
pub fn masked<T: Serialize + DeserializeOwned>(value: &T) -> serde_json::Result<T> {
    let mut json = serde_json::to_value(value)?;
    // A word such as `standard` or `incomplete-state` is the format's own, whatever a variable holds.
    let is_a_word = |text: &str| text.bytes().all(|it| it.is_ascii_lowercase() || it == b'-');
    edit_texts(&mut json, false, &mut |text, is_users| {
        if is_users || !is_a_word(text) {
            *text = mask(text);
        }
    });
    serde_json::from_value(json)
}

/// Undoes `masked`, with the values that the environment has now.
pub fn unmasked<T: Serialize + DeserializeOwned>(value: &T) -> Result<T> {
    let unusable = |error: serde_json::Error| Error::Workload(error.to_string());
    let (mut json, mut missing) = (serde_json::to_value(value).map_err(unusable)?, BTreeSet::new());
    edit_texts(&mut json, false, &mut |text, _| {
        let filled = MASK.replace_all(text, |found: &Captures| {
            let given = std::env::var(&found[1]).ok().filter(|value| !value.is_empty());
            let secret = given.map(|it| URL.captures(&it).map_or(it.clone(), |url| url[2].into()));
            match &secret {
                Some(secret) => KNOWN.write().add(&found[1], secret),
                None => drop(missing.insert(found[1].to_owned())),
            }
            secret.unwrap_or_default()
        });
        *text = filled.into();
    });
    if !missing.is_empty() {
        return Err(Error::Workload(format!(
            "a secret in the workload's command is not stored. Give it again in the variable {}",
            Vec::from_iter(missing).join(", and in ")
        )));
    }
    serde_json::from_value(json).map_err(unusable)
}

/// `is_users` within a workload's commands.
fn edit_texts(json: &mut Value, is_users: bool, edit: &mut impl FnMut(&mut String, bool)) {
    match json {
        Value::String(text) => edit(text, is_users),
        Value::Array(items) => items.iter_mut().for_each(|item| edit_texts(item, is_users, edit)),
        Value::Object(fields) => {
            for (key, value) in fields {
                edit_texts(value, is_users || key == "workload", edit);
            }
        }
        _ => {}
    }
}

/// `MONKEY` is not, but `apiKey` and `PGPASSWORD` are.
fn is_secrets_name(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    let is_key = lower.strip_suffix("key").is_some_and(|start| {
        name.ends_with("Key") || start.ends_with("api") || !start.ends_with(char::is_alphabetic)
    });
    let is_name = name.chars().all(|it| it.is_ascii_alphanumeric() || "-_.+".contains(it));
    is_name && (is_key || ["token", "secret", "password"].iter().any(|end| lower.ends_with(end)))
}

/// Each value with its name, the longest first.
#[derive(Default)]
struct Secrets(Vec<(String, String)>);

impl Secrets {
    fn add(&mut self, name: &str, value: &str) {
        if self.0.iter().any(|(known, _)| known == value) || MASK.is_match(value) {
            return;
        }
        let name = name
            .trim_start_matches(['-', '+'])
            .replace(|it: char| !it.is_ascii_alphanumeric(), "_");
        let numbered = (2..).map(|number| format!("{name}_{number}"));
        let mut names = std::iter::once(name.clone()).chain(numbered);
        let name = names.find(|name| self.0.iter().all(|(_, taken)| taken != name));
        let place = self.0.partition_point(|(known, _)| known.len() > value.len());
        self.0.insert(place, (value.into(), name.unwrap_or_default()));
    }

    fn learn_variable(&mut self, name: &str, value: &str) {
        if let Some(url) = URL.captures(value) {
            self.add(name, &url[2]);
        } else if is_secrets_name(name) && value.chars().count() >= SHORTEST {
            self.add(name, value);
        }
    }

    fn learn_text(&mut self, text: &str) {
        // What a shell would not take, such as a list in a scenario file, is split at its marks.
        let pieces = text.split(|it: char| it.is_whitespace() || "\"',;[]".contains(it));
        let pieces = Vec::from_iter(pieces.filter(|it| !it.is_empty()).map(String::from));
        let words = shlex::split(text).filter(|words| words.iter().all(|word| word != text));
        let bare = |word: &String| word.trim_end_matches([';', '&', '|', ')', ',', ']']).to_owned();
        words
            .into_iter()
            .for_each(|words| self.learn_words(&Vec::from_iter(words.iter().map(bare))));
        self.learn_pairs(&pieces);
    }

    fn learn_words(&mut self, words: &[String]) {
        self.learn_pairs(words);
        // Such a word may be a whole command.
        let commands = words.iter().filter(|word| word.contains(char::is_whitespace));
        commands.for_each(|command| self.learn_text(command));
    }

    fn learn_pairs(&mut self, words: &[String]) {
        for (index, word) in words.iter().enumerate() {
            // The shell puts a variable's value there, which is not in this text.
            let is_literal = |value: &str| !value.starts_with(['$', '`']);
            for url in URL.captures_iter(word).filter(|url| is_literal(&url[2])) {
                self.add(IN_A_URL, &url[2]);
            }
            let next =
                words.get(index + 1).filter(|it| word.starts_with('-') && !it.starts_with("--"));
            let joined = word.match_indices('=').map(|(at, _)| {
                (word[..at].rsplit('=').next().unwrap_or_default(), &word[at + 1..])
            });
            for (name, value) in joined.chain(next.map(|next| (&**word, &**next))) {
                if is_secrets_name(name) && value.chars().count() >= SHORTEST && is_literal(value) {
                    self.add(&name.to_ascii_uppercase(), value);
                }
            }
        }
    }

    fn mask(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for (value, name) in self.0.iter().filter(|(value, _)| value.len() >= SHORTEST) {
            for form in
                [value.clone(), visible(value.as_bytes(), true), visible(value.as_bytes(), false)]
            {
                if text.contains(&form) {
                    text = outside_masks(&text, |part| {
                        part.replace(&form, &format!("{{secret:{name}}}"))
                    });
                }
            }
        }
        // A short password is masked only here, since its letters may stand for anything elsewhere.
        let in_url = |url: &Captures| {
            let known = self.0.iter().find(|(value, _)| *value == url[2]);
            match MASK.is_match(&url[2]) || url[2].starts_with(['$', '`']) {
                true => url[0].to_owned(),
                false => format!("{}{{secret:{}}}@", &url[1], known.map_or(IN_A_URL, |it| &it.1)),
            }
        };
        if text.contains("://") { URL.replace_all(&text, in_url).into() } else { text }
    }
}

/// Edits the parts of `text` between its masks, so that masking twice changes nothing.
fn outside_masks(text: &str, edit: impl Fn(&str) -> String) -> String {
    let masks = MASK.find_iter(text).map(|found| found.as_str()).chain([""]);
    MASK.split(text).zip(masks).map(|(part, mask)| edit(part) + mask).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked_command(command: &str) -> String {
        let mut secrets = Secrets::default();
        secrets.learn_text(command);
        let masked = secrets.mask(command);
        assert_eq!(secrets.mask(&masked), masked);
        masked
    }

    #[test]
    fn a_secret_is_found_however_a_command_names_it() {
        for (command, masked) in [
            ("t.py --hub_token abcdefgh", "t.py --hub_token {secret:HUB_TOKEN}"),
            ("t.py --api-key=abcdefgh", "t.py --api-key={secret:API_KEY}"),
            ("t.py +wandb.apiKey=abcdefgh", "t.py +wandb.apiKey={secret:WANDB_APIKEY}"),
            ("PGPASSWORD='ab cd efgh' psql", "PGPASSWORD='{secret:PGPASSWORD}' psql"),
            ("sh -c 't --secret abcdefgh'", "sh -c 't --secret {secret:SECRET}'"),
            ("t --key abcdefgh; u", "t --key {secret:KEY}; u"),
            ("t --env=MY_KEY=abcdefgh", "t --env=MY_KEY={secret:MY_KEY}"),
            (r#"job = ["t", "--key", "abcdefgh""#, r#"job = ["t", "--key", "{secret:KEY}""#),
            ("t --key abcdefgh --key 12345678", "t --key {secret:KEY} --key {secret:KEY_2}"),
            ("t s3://me:pw@host/pw", "t s3://me:{secret:URL_PASSWORD}@host/pw"),
            ("t redis://:p@ss@host", "t redis://:{secret:URL_PASSWORD}@host"),
        ] {
            assert_eq!(masked_command(command), masked);
        }
    }

    #[test]
    fn what_only_looks_like_a_secret_stays() {
        for command in [
            "t.py --tokenizer bert-base-uncased --max_tokens 123456789",
            "t.py --token 1234567 --monkey business-as-usual",
            "t.py --use_auth_token --output_dir somewhere",
            "t.py --token $HF_TOKEN_FILE http://host:8080/a@b https://me:$PASSWORD@host",
        ] {
            assert_eq!(masked_command(command), command);
        }
    }

    #[test]
    fn a_secret_is_named_after_the_variable_that_holds_it() {
        let mut secrets = Secrets::default();
        secrets.learn_variable("DATABASE_URL", "postgres://me:long-password@db/x");
        secrets.learn_variable("SSH_KEY", "first line\nsecond line");
        secrets.learn_text("t --password long-password");
        assert_eq!(
            secrets.mask("long-password 'first line\\nsecond line'"),
            "{secret:DATABASE_URL} '{secret:SSH_KEY}'"
        );
    }
}
