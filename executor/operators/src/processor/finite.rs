//! Finds a NaN or an infinity in a value. JSON spells those as it spells `None`, so its text cannot tell.

use serde::ser::{self, Error as _, Serialize, Serializer};
use serde_json::Error;

pub(super) fn is_finite(value: &impl Serialize) -> bool {
    value.serialize(Finite).is_ok()
}

/// Writes nothing, and fails on a number that is not finite.
struct Finite;

macro_rules! pass {
    ($($method:ident($($kind:ty),*) -> $result:ty = $value:expr;)*) => {$(
        fn $method(self, $(_: $kind),*) -> Result<$result, Error> {
            Ok($value)
        }
    )*};
}

macro_rules! descend {
    ($($method:ident($this:ty $(, $kind:ty)*);)*) => {$(
        fn $method<T: Serialize + ?Sized>(self: $this, $(_: $kind,)* value: &T) -> Result<(), Error> {
            value.serialize(Finite)
        }
    )*};
}

macro_rules! compound {
    ($($name:ident { $($methods:tt)* })*) => {$(
        impl ser::$name for Finite {
            type Ok = ();
            type Error = Error;

            descend!($($methods)*);

            fn end(self) -> Result<(), Error> {
                Ok(())
            }
        }
    )*};
}

type Name = &'static str;

impl Serializer for Finite {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    fn serialize_f32(self, value: f32) -> Result<(), Error> {
        self.serialize_f64(value.into())
    }

    fn serialize_f64(self, value: f64) -> Result<(), Error> {
        if value.is_finite() { Ok(()) } else { Err(Error::custom(value)) }
    }

    descend! {
        serialize_some(Self);
        serialize_newtype_struct(Self, Name);
        serialize_newtype_variant(Self, Name, u32, Name);
    }

    pass! {
        serialize_bool(bool) -> () = ();
        serialize_i8(i8) -> () = ();
        serialize_i16(i16) -> () = ();
        serialize_i32(i32) -> () = ();
        serialize_i64(i64) -> () = ();
        serialize_i128(i128) -> () = ();
        serialize_u8(u8) -> () = ();
        serialize_u16(u16) -> () = ();
        serialize_u32(u32) -> () = ();
        serialize_u64(u64) -> () = ();
        serialize_u128(u128) -> () = ();
        serialize_char(char) -> () = ();
        serialize_str(&str) -> () = ();
        serialize_bytes(&[u8]) -> () = ();
        serialize_none() -> () = ();
        serialize_unit() -> () = ();
        serialize_unit_struct(Name) -> () = ();
        serialize_unit_variant(Name, u32, Name) -> () = ();
        serialize_seq(Option<usize>) -> Self = Finite;
        serialize_tuple(usize) -> Self = Finite;
        serialize_tuple_struct(Name, usize) -> Self = Finite;
        serialize_tuple_variant(Name, u32, Name, usize) -> Self = Finite;
        serialize_map(Option<usize>) -> Self = Finite;
        serialize_struct(Name, usize) -> Self = Finite;
        serialize_struct_variant(Name, u32, Name, usize) -> Self = Finite;
    }
}

compound! {
    SerializeSeq { serialize_element(&mut Self); }
    SerializeTuple { serialize_element(&mut Self); }
    SerializeTupleStruct { serialize_field(&mut Self); }
    SerializeTupleVariant { serialize_field(&mut Self); }
    SerializeMap { serialize_key(&mut Self); serialize_value(&mut Self); }
    SerializeStruct { serialize_field(&mut Self, Name); }
    SerializeStructVariant { serialize_field(&mut Self, Name); }
}
