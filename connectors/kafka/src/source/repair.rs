//! Where a repair puts a Kafka source. The offsets are always of the topics as they are now, recreated or not.

use rillway_connector::{Error, Move, Result};

use super::boundary::{Boundary, Given};
use super::input::Input;
use super::logged::{Offsets, differ};

const FLAG: &str = "--offsets";

pub(super) async fn moved(input: &Input, mut offsets: Offsets, to: &Move) -> Result<Offsets> {
    let mut earliest = Boundary::Earliest.resolve(input, FLAG).await?;
    offsets.topics.retain(|name, old| earliest.topics.get(name).is_some_and(|now| !differ(&old.id, &now.id)));
    let boundary = match to {
        Move::Earliest => return Ok(earliest),
        Move::Latest => Boundary::Latest,
        // Rounding up leaves out a message from the part of a millisecond before the time.
        Move::Time(time) => Boundary::Time(time.0.saturating_add(999).div_euclid(1000).max(0)),
        Move::Offsets(text) => {
            let wrong =
                || format!(r#"{FLAG} is '{text}'. It must be earliest, latest, or like '{{"orders": {{"0": 42}}}}'"#);
            let mut given: Given = Boundary::given(text).ok_or_else(|| Error::Invalid(wrong()))?;
            for (name, topic) in offsets.topics {
                let named = given.entry(name).or_default();
                topic.partitions.into_iter().for_each(|(number, offset)| _ = named.entry(number).or_insert(offset));
            }
            Boundary::Given(given)
        }
        Move::PastLoss => {
            let ends = Boundary::Latest.resolve(input, FLAG).await?;
            for (name, topic) in &mut earliest.topics {
                for (number, first) in &mut topic.partitions {
                    let of = |offsets: &Offsets| offsets.topics.get(name)?.partitions.get(number).copied();
                    *first = match (of(&offsets), of(&ends)) {
                        (Some(offset), Some(end)) if offset <= end => offset.max(*first),
                        // Without an id, an end that has come down is the only sign of a topic that was created anew.
                        (Some(_), Some(end)) if topic.id.is_some() => end,
                        _ => *first,
                    };
                }
            }
            return Ok(earliest);
        }
        _ => return Err(Error::Invalid(format!("a Kafka source cannot be moved {to}"))),
    };
    boundary.resolve(input, FLAG).await
}
