//! What the generated messages use in place of `prost`.
//!
//! A plan nests two messages for each step, and prost stops at 100, which ordinary programs pass. Everything here is
//! prost's but the two functions that descend, which keep a count of their own.

pub(crate) use prost::*;

pub(crate) mod encoding {
    pub(crate) use prost::encoding::*;

    pub(crate) mod message {
        use std::cell::Cell;

        use prost::bytes::Buf;
        pub(crate) use prost::encoding::message::*;
        use prost::encoding::{DecodeContext, WireType};
        use prost::{DecodeError, Message};

        use crate::limits::NESTED_MESSAGES;

        thread_local!(static DEPTH: Cell<usize> = const { Cell::new(0) });

        pub(crate) fn merge(
            wire_type: WireType,
            message: &mut impl Message,
            bytes: &mut impl Buf,
            _: DecodeContext,
        ) -> Result<(), DecodeError> {
            let depth = DEPTH.get();
            if depth >= NESTED_MESSAGES {
                return Err(refusal(format!(
                    "the plan nests more than {} steps and expressions. Write part of it out, or merge its steps",
                    NESTED_MESSAGES / 2
                )));
            }
            DEPTH.set(depth + 1);
            let descend = || prost::encoding::message::merge(wire_type, message, bytes, DecodeContext::default());
            let result = stacker::maybe_grow(256 << 10, 4 << 20, descend);
            DEPTH.set(depth);
            // An error names every field on the way to it, which would not fit in the header that carries it.
            let reason = |error: DecodeError| error.to_string().rsplit(": ").next().unwrap_or_default().to_owned();
            result.map_err(|error| if depth == 0 { refusal(reason(error)) } else { error })
        }

        // prost has no other way to make this error.
        #[allow(deprecated)]
        fn refusal(reason: String) -> DecodeError {
            DecodeError::new(reason)
        }

        pub(crate) fn merge_repeated<M: Message + Default>(
            wire_type: WireType,
            messages: &mut Vec<M>,
            bytes: &mut impl Buf,
            context: DecodeContext,
        ) -> Result<(), DecodeError> {
            let mut message = M::default();
            merge(wire_type, &mut message, bytes, context)?;
            messages.push(message);
            Ok(())
        }
    }
}
