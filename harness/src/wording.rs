//! The engine's errors, reasons and notes are types. A front end chooses the terms that word them.

/// Whose terms a message uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Wording {
    /// Flags and variables.
    #[default]
    Command,
    /// The methods of a `Check`, and the arguments of its closures.
    Api,
}

impl Wording {
    /// How a user spells the setting that the command calls `--name`.
    pub fn setting(self, name: &str) -> String {
        match (self, name) {
            (Self::Command, _) => format!("--{name}"),
            (Self::Api, "backend") => "SAVECHECK_BACKEND".into(),
            (Self::Api, _) => format!("`{}`", name.replace('-', "_")),
        }
    }

    pub fn either<T>(self, command: T, api: T) -> T {
        match self {
            Self::Command => command,
            Self::Api => api,
        }
    }
}
