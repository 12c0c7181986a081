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
pub struct TrialId(Family, usize, usize);

both_ways!(TrialId, ledger::TrialId, |id: Source| {
    let id: Source = id;
    Self(id.0, id.1, id.2)
});

/// For `#[serde(with)]` on the rank of a finding.
pub mod order {
    use super::*;

    type Order = (usize, ledger::TrialId);

    pub fn serialize<S: Serializer>(order: &Order, out: S) -> Result<S::Ok, S::Error> {
        (order.0, TrialId::from(order.1)).serialize(out)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(stored: D) -> Result<Order, D::Error> {
        <(usize, TrialId)>::deserialize(stored).map(|(weight, id)| (weight, id.into()))
    }
}
