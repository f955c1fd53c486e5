//! A logical plan to an incremental plan, or a refusal with the reason.
