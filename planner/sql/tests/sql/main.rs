//! Tests of job files, the dialect and the plans that they give.
