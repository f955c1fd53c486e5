//! Job files and Spark's SQL dialect to a DataFusion logical plan.
