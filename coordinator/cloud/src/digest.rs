//! Hashes that are the same in every process, for what is stored.
//!
//! A digest leaves out what is unset or empty, so adding a field to the API changes none. If the
//! method ever has to change, so does its version, and nodes with older digests count as current.

use std::hash::{Hash, Hasher};

use serde::Serialize;
use serde_json::{Value, json};

/// 64-bit FNV-1a. The standard library's hasher may change with the compiler.
struct Fnv(u64);

impl Hasher for Fnv {
    fn write(&mut self, bytes: &[u8]) {
        for byte in bytes {
            self.0 = (self.0 ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
        }
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

pub fn fingerprint(value: &impl Hash) -> u64 {
    let mut hasher = Fnv(0xcbf2_9ce4_8422_2325);
    value.hash(&mut hasher);
    hasher.finish()
}

const VERSION: &str = "1-";

pub fn differs(have: &str, want: &str) -> bool {
    have.starts_with(VERSION) && have != want
}

pub fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<T> = items.into_iter().collect();
    items.sort();
    items
}

pub fn digest(value: &impl Serialize) -> String {
    let mut value = json!(value);
    drop_unset(&mut value);
    value.sort_all_objects();
    format!("{VERSION}{:016x}", fingerprint(&value.to_string()))
}

fn drop_unset(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_unset),
        Value::Object(fields) => fields.retain(|_, field| {
            drop_unset(field);
            !(field.is_null() || *field == json!([]) || *field == json!({}))
        }),
        _ => {}
    }
}
