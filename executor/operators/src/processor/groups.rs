//! One state value and one timeout for each key, as in Spark's `flatMapGroupsWithState`.

use std::marker::PhantomData;
use std::time::Duration;

use rillway_connector::EventTime;
use rillway_time::duration_micros;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Context, StatefulProcessor, Timer, UserResult, ValueState};

/// The pending timeout: whether it goes by event time, and when it is.
const TIMEOUT: ValueState<(bool, EventTime)> = ValueState::new("timeout");

/// One key's state during one call.
///
/// As in Spark, each call cancels the key's timeout, so a function that wants one sets it every time.
#[derive(Debug)]
pub struct GroupState<S> {
    value: Option<S>,
    has_changed: bool,
    timeout: Option<(bool, EventTime)>,
    has_timed_out: bool,
    watermark: EventTime,
    now: EventTime,
}

impl<S> GroupState<S> {
    /// The state, if there is any.
    pub fn get(&self) -> Option<&S> {
        self.value.as_ref()
    }

    /// Replaces the state.
    pub fn update(&mut self, value: S) {
        (self.value, self.has_changed) = (Some(value), true);
    }

    /// Removes the state, and gives it.
    pub fn remove(&mut self) -> Option<S> {
        self.has_changed = true;
        self.value.take()
    }

    /// Whether this call is for a timeout, and so has no rows.
    pub fn has_timed_out(&self) -> bool {
        self.has_timed_out
    }

    /// Asks for a call without rows if none come for `duration` of processing time.
    pub fn set_timeout_duration(&mut self, duration: Duration) {
        let micros = duration_micros(duration);
        self.timeout = Some((false, EventTime(self.now.0.saturating_add(micros))));
    }

    /// Asks for a call without rows if none come before the watermark reaches `time`.
    pub fn set_timeout_timestamp(&mut self, time: EventTime) {
        self.timeout = Some((true, time));
    }

    /// See [`State::watermark`](super::State::watermark).
    pub fn watermark(&self) -> EventTime {
        self.watermark
    }

    /// See [`State::processing_time`](super::State::processing_time).
    pub fn processing_time(&self) -> EventTime {
        self.now
    }

    /// See [`State::has_ended`](super::State::has_ended).
    pub fn has_ended(&self) -> bool {
        self.watermark == EventTime::MAX
    }
}

/// A function of a key, its new rows and its [`GroupState`], as a processor. An initial row is read as a state.
pub struct FlatMapGroups<K, I, S, O, F>(F, PhantomData<fn(K, I, S) -> O>);

impl<K, I, S, O, F> FlatMapGroups<K, I, S, O, F>
where
    S: Serialize + DeserializeOwned,
    F: Fn(&K, Vec<I>, &mut GroupState<S>) -> UserResult<Vec<O>>,
{
    const STATE: ValueState<S> = ValueState::new("state");

    /// Wraps `function`.
    pub fn new(function: F) -> Self {
        Self(function, PhantomData)
    }

    fn call(&self, key: &K, rows: Vec<I>, context: &mut Context<'_, O>) -> UserResult {
        let timer =
            |(is_event_time, time)| if is_event_time { Timer::EventTime(time) } else { Timer::ProcessingTime(time) };
        let (value, watermark, now) = (Self::STATE.get(context)?, context.watermark(), context.processing_time());
        let mut state =
            GroupState { value, has_changed: false, timeout: None, has_timed_out: rows.is_empty(), watermark, now };
        self.0(key, rows, &mut state)?.into_iter().for_each(|row| context.emit(row));

        match (&state.value, state.has_changed) {
            (Some(value), true) => Self::STATE.set(context, value)?,
            (None, true) => Self::STATE.clear(context),
            (_, false) => {}
        }
        if let Some(old) = TIMEOUT.get(context)? {
            context.cancel_timer(timer(old));
            TIMEOUT.clear(context);
        }
        if let Some(new) = state.timeout {
            context.set_timer(timer(new));
            TIMEOUT.set(context, &new)?;
        }
        Ok(())
    }
}

impl<K, I, S, O, F> StatefulProcessor for FlatMapGroups<K, I, S, O, F>
where
    K: DeserializeOwned + 'static,
    I: DeserializeOwned + 'static,
    S: Serialize + DeserializeOwned + 'static,
    O: Serialize + 'static,
    F: Fn(&K, Vec<I>, &mut GroupState<S>) -> UserResult<Vec<O>> + Send + Sync + 'static,
{
    type Key = K;
    type Input = I;
    type Initial = S;
    type Output = O;

    fn on_rows(&self, key: &K, rows: Vec<I>, context: &mut Context<'_, O>) -> UserResult {
        self.call(key, rows, context)
    }

    fn on_timer(&self, key: &K, _timer: Timer, context: &mut Context<'_, O>) -> UserResult {
        self.call(key, Vec::new(), context)
    }

    fn on_initial_state(&self, _key: &K, rows: Vec<S>, context: &mut Context<'_, O>) -> UserResult {
        match &rows[..] {
            [only] => Self::STATE.set(context, only),
            _ => Err(format!("its initial state has {} rows. Give each key one", rows.len()).into()),
        }
    }
}
