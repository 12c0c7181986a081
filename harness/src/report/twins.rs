//! Stored types are twins of the engine's, so that a change to the engine changes no format.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::fault::Family;
use crate::ledger;

/// Declares a stored twin of an engine type that has the same shape, with both conversions.
macro_rules! twin {
    ($(#[$case:meta])* enum $name:ident = $engine:path { $($variant:ident $({ $($field:ident: $type:ty),* })?),* $(,)? }) => {
        #[derive(Serialize, Deserialize)]
        $(#[$case])*
        enum $name { $($variant $({ $($field: $type),* })?),* }

        impl From<$engine> for $name {
            fn from(engine: $engine) -> Self {
                use $engine as Engine;
                match engine {
                    $(Engine::$variant $({ $($field),* })? => Self::$variant $({ $($field: $field.into()),* })?),*
                }
            }
        }

        impl From<$name> for $engine {
            fn from(stored: $name) -> Self {
                match stored {
                    $($name::$variant $({ $($field),* })? => Self::$variant $({ $($field: $field.into()),* })?),*
                }
            }
        }
    };
}

/// Writes both conversions between two structs or enums from one list of their parts.
macro_rules! both_ways {
    ($stored:ty, $engine:ty, |$value:ident: $from:ident| $body:expr) => {
        both_ways!(@one $stored, $engine, $value, $from, $body);
        both_ways!(@one $engine, $stored, $value, $from, $body);
    };
    (@one $source:ty, $target:ty, $value:ident, $from:ident, $body:expr) => {
        impl From<$source> for $target {
            fn from($value: $source) -> Self {
                type $from = $source;
                $body
            }
        }
    };
}

pub(super) use {both_ways, twin};

pub fn each<A, B: From<A>>(items: Vec<A>) -> Vec<B> {
    items.into_iter().map(B::from).collect()
}

#[derive(Serialize, Deserialize)]
pub struct TrialId(Family, usize, Further);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Further {
    /// Earlier releases packed the further faults into one number, which is 0 if there are none.
    Packed(usize),
    Listed(Vec<usize>),
}

impl From<ledger::TrialId> for TrialId {
    fn from(ledger::TrialId { family, position, further }: ledger::TrialId) -> Self {
        Self(
            family,
            position,
            if further.is_empty() { Further::Packed(0) } else { Further::Listed(further) },
        )
    }
}

impl From<TrialId> for ledger::TrialId {
    fn from(TrialId(family, position, further): TrialId) -> Self {
        let further = match further {
            Further::Packed(number) => Vec::from_iter((number > 0).then_some(number)),
            Further::Listed(further) => further,
        };
        Self { family, position, further }
    }
}

/// For `#[serde(with)]` on the rank of a finding.
pub mod order {
    use super::*;

    type Order = (usize, ledger::TrialId);

    pub fn serialize<S: Serializer>(order: &Order, out: S) -> Result<S::Ok, S::Error> {
        (order.0, TrialId::from(order.1.clone())).serialize(out)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(stored: D) -> Result<Order, D::Error> {
        <(usize, TrialId)>::deserialize(stored).map(|(weight, id)| (weight, id.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(json: &str) -> ledger::TrialId {
        serde_json::from_str::<TrialId>(json).unwrap().into()
    }

    #[test]
    fn ids_are_read_back_and_packed_ones_keep_their_order() {
        let long =
            (0..9).fold(ledger::TrialId::CONTROL, |id, at| id.in_next_save(Family::Kill, at));
        assert_eq!(read(&serde_json::to_string(&TrialId::from(long.clone())).unwrap()), long);
        assert_eq!(read(r#"["kill", 3, 0]"#), ledger::TrialId::new(Family::Kill, 3));
        assert!(read(r#"["kill", 3, 7]"#) < read(r#"["kill", 3, 16385]"#));
    }
}
