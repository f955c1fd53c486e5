//! Kernels written for one row, and compiled to a loop over typed columns.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::*;
use datafusion::common::{Result, exec_err};

use crate::session::Session;
use crate::types::{DURATION, INTERVAL, TIMESTAMP_NTZ, array_of};

/// A type that a kernel reads.
pub(crate) trait Input {
    type Array: Array + 'static;
    type Value<'a>;
    fn value(array: &Self::Array, row: usize) -> Self::Value<'_>;
}

/// A type that a kernel writes.
pub(crate) trait Kind {
    type Builder: Default;
    fn data_type(session: &Session) -> DataType;
    fn null(builder: &mut Self::Builder);
    fn finish(builder: Self::Builder, ty: &DataType) -> ArrayRef;
}

/// A value that a kernel may give for a row of kind `K`.
pub(crate) trait Emit<K: Kind> {
    fn emit(self, builder: &mut K::Builder) -> Result<()>;
}

impl<K: Kind, T: Emit<K>> Emit<K> for Option<T> {
    #[inline]
    fn emit(self, builder: &mut K::Builder) -> Result<()> {
        match self {
            Some(value) => value.emit(builder)?,
            None => K::null(builder),
        }
        Ok(())
    }
}

/// An argument, whose one row may stand for all.
pub(crate) struct Column<'a, K: Input> {
    array: &'a K::Array,
    nulls: Option<&'a arrow::buffer::NullBuffer>,
    row_mask: usize,
}

impl<'a, K: Input> Column<'a, K> {
    pub(crate) fn new(array: &'a ArrayRef) -> Result<Self> {
        let Some(typed) = array.as_any().downcast_ref() else {
            return datafusion::common::internal_err!("a kernel did not expect {}", array.data_type());
        };
        Ok(Self { array: typed, nulls: array.nulls(), row_mask: if array.len() == 1 { 0 } else { usize::MAX } })
    }

    #[inline]
    pub(crate) fn get(&self, row: usize) -> Option<K::Value<'a>> {
        let row = row & self.row_mask;
        self.nulls.is_none_or(|nulls| nulls.is_valid(row)).then(|| K::value(self.array, row))
    }
}

/// Arrow counts the bytes of a column, and the elements of its arrays, in 32 bits.
pub(crate) fn check_size(size: usize) -> Result<i32> {
    i32::try_from(size)
        .or_else(|_| exec_err!("a result is too large: a batch holds under 2^31 bytes or elements of it"))
}

/// The one NaN that sorts above all numbers, as Spark's does. Processors also make one that would sort below them.
#[inline]
pub(crate) fn one_nan(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value }
}

macro_rules! primitive_kind {
    ($kind:ident, $arrow:ty, $native:ty, $session:pat => $ty:expr, $clean:expr) => {
        pub(crate) struct $kind;

        impl Input for $kind {
            type Array = PrimitiveArray<$arrow>;
            type Value<'a> = $native;
            #[inline]
            fn value(array: &Self::Array, row: usize) -> $native {
                array.value(row)
            }
        }

        impl Kind for $kind {
            type Builder = PrimitiveBuilder<$arrow>;
            fn data_type($session: &Session) -> DataType {
                $ty
            }
            fn null(builder: &mut Self::Builder) {
                builder.append_null();
            }
            fn finish(mut builder: Self::Builder, ty: &DataType) -> ArrayRef {
                Arc::new(builder.finish().with_data_type(ty.clone()))
            }
        }

        impl Emit<$kind> for $native {
            #[inline]
            fn emit(self, builder: &mut PrimitiveBuilder<$arrow>) -> Result<()> {
                builder.append_value($clean(self));
                Ok(())
            }
        }
    };
}

use std::convert::identity;
primitive_kind!(Int, Int32Type, i32, _ => DataType::Int32, identity);
primitive_kind!(Long, Int64Type, i64, _ => DataType::Int64, identity);
primitive_kind!(Double, Float64Type, f64, _ => DataType::Float64, one_nan);
// As a parameter, this is a number of seconds to the microsecond.
primitive_kind!(Decimal, Decimal128Type, i128, _ => DataType::Decimal128(18, 6), identity);
primitive_kind!(Day, Date32Type, i32, _ => DataType::Date32, identity);
primitive_kind!(Instant, TimestampMicrosecondType, i64, session => session.timestamp.clone(), identity);
primitive_kind!(Local, TimestampMicrosecondType, i64, _ => TIMESTAMP_NTZ, identity);
primitive_kind!(Span, DurationMicrosecondType, i64, _ => DURATION, identity);
primitive_kind!(Period, IntervalMonthDayNanoType, IntervalMonthDayNano, _ => INTERVAL, identity);

macro_rules! plain_kind {
    ($kind:ident, $builder:ty, $ty:expr $(, $array:ty, $value:ty)?) => {
        pub(crate) struct $kind;

        $(impl Input for $kind {
            type Array = $array;
            type Value<'a> = $value;
            #[inline]
            fn value(array: &$array, row: usize) -> Self::Value<'_> {
                array.value(row)
            }
        })?

        impl Kind for $kind {
            type Builder = $builder;
            fn data_type(_: &Session) -> DataType {
                $ty
            }
            fn null(builder: &mut $builder) {
                builder.append_null();
            }
            fn finish(mut builder: $builder, _: &DataType) -> ArrayRef {
                Arc::new(builder.finish())
            }
        }
    };
}

plain_kind!(Bool, BooleanBuilder, DataType::Boolean, BooleanArray, bool);
plain_kind!(Str, StringBuilder, DataType::Utf8, StringArray, &'a str);
plain_kind!(Bytes, BinaryBuilder, DataType::Binary, BinaryArray, &'a [u8]);
plain_kind!(Strings, ListBuilder<StringBuilder>, array_of(DataType::Utf8));

impl Emit<Bool> for bool {
    #[inline]
    fn emit(self, builder: &mut BooleanBuilder) -> Result<()> {
        builder.append_value(self);
        Ok(())
    }
}

impl Emit<Str> for &str {
    #[inline]
    fn emit(self, builder: &mut StringBuilder) -> Result<()> {
        check_size(builder.values_slice().len() + self.len())?;
        builder.append_value(self);
        Ok(())
    }
}

impl Emit<Str> for String {
    fn emit(self, builder: &mut StringBuilder) -> Result<()> {
        Emit::<Str>::emit(self.as_str(), builder)
    }
}

impl Emit<Bytes> for Vec<u8> {
    fn emit(self, builder: &mut BinaryBuilder) -> Result<()> {
        check_size(builder.values_slice().len() + self.len())?;
        builder.append_value(self);
        Ok(())
    }
}

impl<T: AsRef<str>> Emit<Strings> for &[T] {
    fn emit(self, builder: &mut ListBuilder<StringBuilder>) -> Result<()> {
        self.iter().try_for_each(|item| Emit::<Str>::emit(item.as_ref(), builder.values()))?;
        builder.append(true);
        Ok(())
    }
}

/// Evaluates a body for each row in which no argument is null. The body may use `?`, and may give an `Option`.
macro_rules! each_row {
    ($args:ident, |$($name:ident: $kind:ty),*| -> $result:ty $body:block) => {{
        let [$($name),*] = $args.values.as_slice() else {
            return datafusion::common::internal_err!("{} got the wrong number of arguments", $args.name);
        };
        $(let $name = $crate::function::Column::<$kind>::new($name)?;)*
        let mut builder = <$result as $crate::function::Kind>::Builder::default();
        for row in 0..$args.rows {
            $(let Some($name) = $name.get(row) else {
                <$result as $crate::function::Kind>::null(&mut builder);
                continue;
            };)*
            let value = $body;
            $crate::function::Emit::<$result>::emit(value, &mut builder)?;
        }
        Ok(<$result as $crate::function::Kind>::finish(builder, $args.result))
    }};
}

/// Adds an overload with fixed types. The longer form names the `Args`, and variables that last for a batch.
macro_rules! define {
    ($library:ident, $names:expr, |$($name:ident: $kind:ty),*| -> $result:ty $body:block) => {
        define!($library, $names, args, [], |$($name: $kind),*| -> $result $body)
    };
    (
        $library:ident, $names:expr, $args:ident, [$($state:ident = $start:expr),*],
        |$($name:ident: $kind:ty),*| -> $result:ty $body:block
    ) => {
        $library.add(
            $names,
            |call| {
                use $crate::function::Kind;
                Some((vec![$(<$kind>::data_type(call.session)),*], <$result>::data_type(call.session)))
            },
            move |$args| {
                $(let mut $state = $start;)*
                $crate::function::each_row!($args, |$($name: $kind),*| -> $result $body)
            },
        )
    };
}

pub(crate) use {define, each_row};

/// What was last read from a text argument, which is nearly always the same in every row.
pub(crate) struct Memo<T> {
    read: fn(&str) -> Result<T>,
    last: Option<(String, T)>,
}

impl<T> Memo<T> {
    pub(crate) fn new(read: fn(&str) -> Result<T>) -> Self {
        Self { read, last: None }
    }

    #[inline]
    pub(crate) fn get(&mut self, text: &str) -> Result<&mut T> {
        if self.last.as_ref().is_some_and(|(last, _)| last != text) {
            self.last = None;
        }
        match &mut self.last {
            Some((_, value)) => Ok(value),
            empty => Ok(&mut empty.insert((text.to_owned(), (self.read)(text)?)).1),
        }
    }
}
