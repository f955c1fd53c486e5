//! Where reading starts, and where a table ends.

use std::collections::BTreeMap;

use rdkafka::Offset;
use rillway_connector::{Error, Options, Result};
use rillway_time::{Zone, parse_timestamp};

use super::input::Input;
use super::logged::{Logged, Offsets};
use crate::client::{Attempt, PartitionId, persist};

/// What stands for a partition's latest and earliest offset among given ones, as in Spark.
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

pub(super) type Given = BTreeMap<String, BTreeMap<i32, i64>>;

pub(super) enum Boundary {
    Earliest,
    Latest,
    Given(Given),
    /// The first message at or after this many milliseconds since 1970, or else the end.
    Time(i64),
}

impl Boundary {
    /// Takes the options `{side}_offsets` and `{side}_timestamp`.
    pub(super) fn read(options: &mut Options, side: &str, time_zone: &str) -> Result<Option<Self>> {
        let expected = r#"'earliest', 'latest', or JSON such as '{"orders": {"0": 42, "1": -2}}'"#;
        let offsets = options.parsed(&format!("{side}_offsets"), expected, |text| {
            Some(match text.trim().to_lowercase().as_str() {
                "earliest" => Self::Earliest,
                "latest" => Self::Latest,
                _ => Self::Given(Self::given(text)?),
            })
        })?;
        let zone = Zone::parse(time_zone).map_err(|cause| Error::Invalid(cause.to_string()))?;
        let expected = "a time from 1970 on, such as '2026-01-31 10:00:00', or milliseconds since 1970";
        let time = options.parsed(&format!("{side}_timestamp"), expected, |text| {
            // Rounding up leaves out a message from the part of a millisecond before the time.
            let written = || Some(parse_timestamp(text.as_bytes(), &zone)?.checked_add(999)?.div_euclid(1000));
            text.trim().parse().ok().or_else(written).filter(|&millis| millis >= 0).map(Self::Time)
        })?;
        if offsets.is_some() && time.is_some() {
            return Err(Error::Invalid(format!("`{side}_offsets` and `{side}_timestamp` are both set. Keep one")));
        }
        Ok(offsets.or(time))
    }

    pub(super) fn given(text: &str) -> Option<Given> {
        let is_sound = |given: &Given| given.values().flat_map(BTreeMap::values).all(|&it| it >= EARLIEST);
        serde_json::from_str(text).ok().filter(is_sound)
    }

    pub(super) fn depends_on_now(&self) -> bool {
        match self {
            Self::Earliest => false,
            Self::Latest | Self::Time(_) => true,
            Self::Given(given) => given.values().flat_map(BTreeMap::values).any(|&offset| offset == LATEST),
        }
    }

    /// Its offset in every partition that exists now. Errors name it as `option`.
    pub(super) async fn resolve(&self, input: &Input, option: &str) -> Result<Offsets> {
        let cluster = &input.cluster;
        let look = || async {
            let topics = input.selection.topics(cluster).await?;
            let all = PartitionId::all_in(&topics);
            let earliest = cluster.bounds(&all, Offset::Beginning).await?;
            // The ends come before the search, so that a message that arrives between the two is not passed over.
            let ends = cluster.bounds(&all, Offset::End).await?;
            let found = match *self {
                Self::Time(millis) => cluster.search(&all, Offset::Offset(millis)).await?,
                _ => Vec::new(),
            };
            Attempt::Ok((topics, all, earliest, ends, found))
        };
        let (topics, all, earliest, ends, found) = persist(input.retry(), &cluster.reaching(), look).await?;
        if let Self::Given(given) = self {
            let named = given.iter().flat_map(|(topic, of)| of.keys().map(|&number| PartitionId::new(topic, number)));
            if let Some(stray) = named.into_iter().find(|partition| all.binary_search(partition).is_err()) {
                return Err(Error::Invalid(format!("`{option}` names {stray}, which the source lacks. Remove it")));
            }
        }
        let mut offsets = Offsets::default();
        for (index, partition) in all.iter().enumerate() {
            let (earliest, end) = (earliest[index], ends[index]);
            let offset = match self {
                Self::Earliest => earliest,
                Self::Latest => end,
                Self::Time(_) => found[index].unwrap_or(end),
                Self::Given(given) => match given.get(&*partition.topic).and_then(|of| of.get(&partition.number)) {
                    Some(&EARLIEST) => earliest,
                    Some(&LATEST) => end,
                    Some(&offset) if offset <= end => offset,
                    Some(offset) => {
                        return Err(Error::Invalid(format!(
                            "`{option}` has {offset} for {partition}, which ends at {end}. Give -1 for the end"
                        )));
                    }
                    None => {
                        return Err(Error::Invalid(format!(
                            "`{option}` leaves out {partition}. Give an offset, -2 (earliest) or -1 (latest)"
                        )));
                    }
                },
            };
            let new = || Logged { id: topics[&*partition.topic].id.clone(), partitions: BTreeMap::new() };
            let topic = offsets.topics.entry(partition.topic.to_string()).or_insert_with(new);
            topic.partitions.insert(partition.number, offset);
        }
        Ok(offsets)
    }
}
