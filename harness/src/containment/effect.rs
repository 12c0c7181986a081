//! What a call would do to a file.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Makes a name that must be new.
    Create {
        is_folder: bool,
    },
    /// Opens a file, and makes it if need be. It only `writes` if it is there.
    CreateOrOpen {
        writes: bool,
    },
    Write,
    /// Of a mode, an owner, a time or an extended attribute.
    Alter,
    Remove,
    /// Renames it.
    Move,
    /// Renames another to its name.
    Replace,
}

impl Effect {
    pub fn changes_the_name(self) -> bool {
        matches!(self, Self::Create { .. } | Self::Remove | Self::Move | Self::Replace)
    }

    pub fn creates(self) -> bool {
        matches!(self, Self::Create { .. } | Self::CreateOrOpen { .. } | Self::Replace)
    }

    pub fn of_open(flags: i32) -> Self {
        let has = |wanted| flags & wanted == wanted;
        if has(libc::O_CREAT | libc::O_EXCL) {
            Self::Create { is_folder: false }
        } else if has(libc::O_CREAT) {
            Self::CreateOrOpen { writes: flags & (libc::O_ACCMODE | libc::O_TRUNC) != 0 }
        } else {
            Self::Write
        }
    }
}
