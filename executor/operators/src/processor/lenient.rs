//! Reads stored JSON as a type that has gained fields since it was written.
//!
//! A field that serde has no default for gets its type's zero. Which fields those are shows only when serde misses one,
//! so the value is read again with each that it has missed.

use std::any::type_name;
use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, EnumAccess, IntoDeserializer, VariantAccess, Visitor,
};
use serde_json::{Map, Value};

/// As deep as `serde_json` reads. The zero of a type that holds itself would never end.
const MAX_DEPTH: usize = 128;

/// What is tried in turn as the zero of a type that is stored as text, since times, ids and addresses refuse most.
const TEXT_ZEROS: [&str; 8] = [
    "",
    "0",
    "1970-01-01T00:00:00Z",
    "1970-01-01T00:00:00",
    "1970-01-01",
    "00:00:00",
    "00000000-0000-0000-0000-000000000000",
    "0.0.0.0",
];

type Names = &'static [&'static str];

/// What the readings so far have shown.
#[derive(Default)]
struct Lessons {
    /// A struct's name and fields, and a field that stored values lack.
    gaps: Vec<(&'static str, Names, &'static str)>,
    /// How many zeros each type has refused.
    refusals: HashMap<&'static str, usize>,
}

/// Reads `json`, with a zero for each field that it lacks and must have.
pub(super) fn from_str<T: DeserializeOwned>(json: &str) -> Result<T, String> {
    serde_json::from_str(json).or_else(|_| {
        let (value, lessons) = (serde_json::from_str::<Value>(json).map_err(|it| it.to_string())?, RefCell::default());
        loop {
            match T::deserialize(Lenient { value: Some(value.clone()), is_key: false, depth: 0, lessons: &lessons }) {
                Err(Fault::Again) => {}
                other => return other.map_err(|fault| fault.to_string()),
            }
        }
    })
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("it lacks the field `{0}`. Make that an Option, or give it #[serde(default)]")]
    Missing(&'static str),
    #[error("a field is missing")]
    Again,
    #[error("{0}")]
    Other(String),
}

impl de::Error for Fault {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::Other(message.to_string())
    }

    fn missing_field(field: &'static str) -> Self {
        Self::Missing(field)
    }
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Self {
        Self::Other(error.to_string())
    }
}

struct Lenient<'a> {
    /// What was stored, or `None` for a zero.
    value: Option<Value>,
    /// Whether it is an object's key, which spells a number as a string.
    is_key: bool,
    depth: usize,
    lessons: &'a RefCell<Lessons>,
}

impl Lenient<'_> {
    fn child(&self, value: Option<Value>) -> Self {
        Self { value, is_key: false, depth: self.depth + 1, lessons: self.lessons }
    }

    fn check_depth(&self) -> Result<(), Fault> {
        if self.depth > MAX_DEPTH { Err(Fault::Other("a new field's type holds itself".to_owned())) } else { Ok(()) }
    }

    /// Has `read` take the stored value, or else the first of `zeros` that its type has not refused.
    fn scalar<T, Z: Into<Value> + Clone>(
        self,
        zeros: &[Z],
        read: impl FnOnce(Value) -> serde_json::Result<T>,
    ) -> Result<T, Fault> {
        let refusals = self.lessons.borrow().refusals.get(type_name::<T>()).copied().unwrap_or(0);
        let zero: Value = zeros[refusals.min(zeros.len() - 1)].clone().into();
        match self.value {
            Some(Value::String(text)) if self.is_key && !zero.is_string() => Ok(read(text.parse()?)?),
            Some(stored) => Ok(read(stored)?),
            None => read(zero).map_err(|error| {
                self.lessons.borrow_mut().refusals.insert(type_name::<T>(), refusals + 1);
                if refusals + 1 < zeros.len() { Fault::Again } else { error.into() }
            }),
        }
    }

    fn items<'de, V: Visitor<'de>>(mut self, least: usize, visitor: V) -> Result<V::Value, Fault> {
        self.check_depth()?;
        let mut items = match self.value.take() {
            Some(Value::Array(items)) => Vec::from_iter(items.into_iter().map(Some)),
            Some(other) => return Ok(other.deserialize_seq(visitor)?),
            None => Vec::new(),
        };
        items.resize(items.len().max(least), None);
        SeqDeserializer::new(items.into_iter().map(|item| self.child(item))).deserialize_any(visitor)
    }

    fn entries<'de, V: Visitor<'de>>(
        &self,
        stored: Map<String, Value>,
        added: Vec<&str>,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        let stored = stored.into_iter().map(|(key, value)| (key, Some(value)));
        let entries = stored.chain(added.into_iter().map(|field| (field.to_owned(), None)));
        let entry =
            |(key, value): (String, _)| (Self { is_key: true, ..self.child(Some(key.into())) }, self.child(value));
        MapDeserializer::new(entries.map(entry)).deserialize_any(visitor)
    }
}

impl IntoDeserializer<'_, Fault> for Lenient<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! scalars {
    ($($zeros:expr => $($method:ident)*;)*) => {$($(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
            self.scalar(&$zeros, |value| value.$method(visitor))
        }
    )*)*};
}

impl<'de> Deserializer<'de> for Lenient<'_> {
    type Error = Fault;

    scalars! {
        [0, 1] => deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128 deserialize_f32;
        [0, 1] => deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128 deserialize_f64;
        [false] => deserialize_bool;
        ["\0"] => deserialize_char;
        TEXT_ZEROS => deserialize_str deserialize_string deserialize_bytes deserialize_byte_buf deserialize_identifier;
        TEXT_ZEROS => deserialize_ignored_any;
        [Value::Null] => deserialize_unit;
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        Ok(self.value.unwrap_or_default().deserialize_any(visitor)?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        if matches!(self.value, None | Some(Value::Null)) { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.items(0, visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, Fault> {
        self.items(length, visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.items(length, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Fault> {
        match self.value.take().unwrap_or_else(|| Map::new().into()) {
            Value::Object(stored) => self.entries(stored, Vec::new(), visitor),
            other => Ok(other.deserialize_map(visitor)?),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        mut self,
        name: &'static str,
        fields: Names,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.check_depth()?;
        let stored = match self.value.take().unwrap_or_else(|| Map::new().into()) {
            Value::Object(stored) => stored,
            other => return Ok(other.deserialize_struct(name, fields, visitor)?),
        };
        let absent: Vec<_> = fields.iter().copied().filter(|field| !stored.contains_key(*field)).collect();
        let is_gap = |field: &&'static str| self.lessons.borrow().gaps.contains(&(name, fields, *field));
        let (added, unknown): (Vec<_>, Vec<_>) = absent.into_iter().partition(is_gap);
        // A zero in place of a field that only has another name would lose its value.
        let gone = stored.keys().find(|key| !fields.contains(&key.as_str()));
        if let Some((gone, new)) = gone.zip(added.first()) {
            return Err(Fault::Other(format!(
                "`{name}` has lost the field `{gone}` and gained `{new}`. If it was renamed, give `{new}` \
                 #[serde(alias = \"{gone}\")], and otherwise #[serde(default)]"
            )));
        }
        match self.entries(stored, added, visitor) {
            Err(Fault::Missing(field)) if unknown.contains(&field) => {
                self.lessons.borrow_mut().gaps.push((name, fields, field));
                Err(Fault::Again)
            }
            other => other,
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        mut self,
        name: &'static str,
        variants: Names,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.check_depth()?;
        let (variant, contents) = match self.value.take() {
            None => (variants.first().copied().unwrap_or_default().to_owned(), None),
            Some(Value::String(variant)) => (variant, None),
            Some(Value::Object(entry)) if entry.len() == 1 => {
                entry.into_iter().map(|(variant, contents)| (variant, Some(contents))).next().unwrap_or_default()
            }
            Some(other) => return Ok(other.deserialize_enum(name, variants, visitor)?),
        };
        visitor.visit_enum(Variant { of: name, name: variant, contents: self.child(contents) })
    }
}

struct Variant<'a> {
    of: &'static str,
    name: String,
    contents: Lenient<'a>,
}

impl<'de> EnumAccess<'de> for Variant<'_> {
    type Error = Fault;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Fault> {
        Ok((seed.deserialize(self.contents.child(Some(self.name.clone().into())))?, self))
    }
}

impl<'de> VariantAccess<'de> for Variant<'_> {
    type Error = Fault;

    fn unit_variant(self) -> Result<(), Fault> {
        de::Deserialize::deserialize(self.contents)
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Fault> {
        seed.deserialize(self.contents)
    }

    fn tuple_variant<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, Fault> {
        self.contents.items(length, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: Names, visitor: V) -> Result<V::Value, Fault> {
        self.contents.deserialize_struct(self.of, fields, visitor)
    }
}
