//! State variables. Each is only a name and a type, so it can be a constant; its contents belong to the key at hand.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::time::Duration;

use rillway_time::duration_micros;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::cells::Stored;
use super::finite::is_finite;
use super::{State, UserResult, lenient};

#[derive(Debug, Clone)]
struct Variable {
    name: Cow<'static, str>,
    time_to_live: Option<Duration>,
}

impl Variable {
    fn encode<T: Serialize + DeserializeOwned>(&self, value: &T) -> UserResult<String> {
        let json = serde_json::to_string(value)
            .map_err(|error| format!("the state `{}` cannot be stored: {error}", self.name))?;
        // JSON spells NaN and infinity as null. What could not be read back must never reach a checkpoint.
        if json.contains("null") && !is_finite(value) {
            return Err(format!("the state `{}` cannot be stored: it holds a NaN or an infinity", self.name).into());
        }
        Ok(json)
    }

    fn store<T: Serialize + DeserializeOwned>(&self, state: &State<'_>, value: &T) -> UserResult<Option<Stored>> {
        let expiry = self.time_to_live.map(|ttl| state.now.0.saturating_add(duration_micros(ttl)));
        Ok(Some(Stored { json: self.encode(value)?, expiry }))
    }

    fn decode<T: DeserializeOwned>(&self, json: &str) -> UserResult<T> {
        let unreadable = |error| format!("the stored state `{}` does not fit its type: {error}", self.name);
        Ok(lenient::from_str(json).map_err(unreadable)?)
    }

    /// A key is found by its JSON, so one that has gained a field could be read but never found again.
    fn decode_key<K: DeserializeOwned>(&self, json: &str) -> UserResult<K> {
        let unreadable =
            |error| format!("a stored key of `{}` does not fit its type: {error}. Keep that type", self.name);
        Ok(serde_json::from_str(json).map_err(unreadable)?)
    }

    fn clear(&self, state: &mut State<'_>) -> UserResult {
        state.items(&self.name)?.into_keys().for_each(|item| state.set_item(&self.name, item, None));
        Ok(())
    }
}

macro_rules! variable {
    ($(#[$doc:meta])* $name:ident<$($parameter:ident),*>) => {
        $(#[$doc])*
        #[derive(Debug, Clone)]
        pub struct $name<$($parameter),*>(Variable, PhantomData<fn() -> ($($parameter,)*)>);

        impl<$($parameter),*> $name<$($parameter),*> {
            /// The variable of this name, which no other of the processor's may have.
            pub const fn new(name: &'static str) -> Self {
                Self(Variable { name: Cow::Borrowed(name), time_to_live: None }, PhantomData)
            }

            /// The same, where each value is forgotten this long, in processing time, after it was written.
            pub const fn with_ttl(name: &'static str, time_to_live: Duration) -> Self {
                Self(Variable { name: Cow::Borrowed(name), time_to_live: Some(time_to_live) }, PhantomData)
            }

            /// A variable whose name is made at run time.
            pub fn named(name: String) -> Self {
                Self(Variable { name: Cow::Owned(name), time_to_live: None }, PhantomData)
            }
        }
    };
}

variable! {
    /// One value for each key.
    ValueState<T>
}
variable! {
    /// A list for each key. Adding to it does not read it.
    ListState<T>
}
variable! {
    /// A map for each key. Reading or writing one entry does not read the others.
    MapState<K, V>
}

impl<T: Serialize + DeserializeOwned> ValueState<T> {
    /// The value, if there is one.
    pub fn get(&self, state: &State<'_>) -> UserResult<Option<T>> {
        state.values.get(self.0.name.as_ref()).map(|stored| self.0.decode(&stored.json)).transpose()
    }

    /// Replaces the value.
    pub fn set(&self, state: &mut State<'_>, value: &T) -> UserResult {
        state.set_value(&self.0.name, self.0.store(state, value)?);
        Ok(())
    }

    /// Removes the value.
    pub fn clear(&self, state: &mut State<'_>) {
        state.set_value(&self.0.name, None);
    }
}

impl<T: Serialize + DeserializeOwned> ListState<T> {
    /// The items, in the order that they were added.
    pub fn get(&self, state: &State<'_>) -> UserResult<Vec<T>> {
        state.items(&self.0.name)?.values().map(|json| self.0.decode(json)).collect()
    }

    /// Adds an item at the end.
    pub fn push(&self, state: &mut State<'_>, item: &T) -> UserResult {
        *state.appended += 1;
        state.set_item(
            &self.0.name,
            format!("{:012x}-{:016x}", state.epoch.0, state.appended),
            self.0.store(state, item)?,
        );
        Ok(())
    }

    /// Replaces all items.
    pub fn set(&self, state: &mut State<'_>, items: &[T]) -> UserResult {
        self.clear(state)?;
        items.iter().try_for_each(|item| self.push(state, item))
    }

    /// Removes all items.
    pub fn clear(&self, state: &mut State<'_>) -> UserResult {
        self.0.clear(state)
    }
}

impl<K: Serialize + DeserializeOwned, V: Serialize + DeserializeOwned> MapState<K, V> {
    /// The value of `key`, if it has one.
    pub fn get(&self, state: &State<'_>, key: &K) -> UserResult<Option<V>> {
        state.item(&self.0.name, &self.0.encode(key)?)?.map(|json| self.0.decode(&json)).transpose()
    }

    /// Sets the value of `key`.
    pub fn insert(&self, state: &mut State<'_>, key: &K, value: &V) -> UserResult {
        state.set_item(&self.0.name, self.0.encode(key)?, self.0.store(state, value)?);
        Ok(())
    }

    /// Removes `key`, if it is there.
    pub fn remove(&self, state: &mut State<'_>, key: &K) -> UserResult {
        state.set_item(&self.0.name, self.0.encode(key)?, None);
        Ok(())
    }

    /// All entries, in the order of their keys' JSON.
    pub fn entries(&self, state: &State<'_>) -> UserResult<Vec<(K, V)>> {
        state
            .items(&self.0.name)?
            .iter()
            .map(|(key, value)| Ok((self.0.decode_key(key)?, self.0.decode(value)?)))
            .collect()
    }

    /// Removes all entries.
    pub fn clear(&self, state: &mut State<'_>) -> UserResult {
        self.0.clear(state)
    }
}
