//! Spark SQL's functions, casts and ANSI arithmetic for DataFusion.
