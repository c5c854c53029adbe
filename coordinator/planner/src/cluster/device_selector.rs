//! Judges a device by the CEL selectors of a class or a claim.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex, PoisonError};

use drover_api::expression::{ExecutionError, Expression, Value};
use drover_cloud::devices::{Attribute, Device};

/// Every round asks the same again, and compiling takes a millisecond. Past these it starts afresh.
const MOST_SELECTORS: usize = 1000;
const MOST_VERDICTS: usize = 100_000;

struct Known {
    compiled: Result<Expression, String>,
    /// By the device's digest.
    verdicts: HashMap<u64, Result<bool, String>>,
}

static KNOWN: LazyLock<Mutex<HashMap<String, Known>>> = LazyLock::new(Mutex::default);
static QUANTITY: LazyLock<Result<Expression, String>> =
    LazyLock::new(|| Expression::compile("quantity(it)"));
static VERSION: LazyLock<Result<Expression, String>> =
    LazyLock::new(|| Expression::compile("semver(it)"));

/// Whether all of the selectors hold, or why one cannot be judged.
pub(crate) fn selects<'a>(
    selectors: impl IntoIterator<Item = &'a String>,
    device: &Device,
) -> Result<bool, String> {
    let mut all = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    for text in selectors {
        if !all.contains_key(text) {
            if all.len() >= MOST_SELECTORS {
                all.clear();
            }
            all.insert(
                text.clone(),
                Known { compiled: Expression::compile(text), verdicts: HashMap::new() },
            );
        }
        let Some(Known { compiled, verdicts }) = all.get_mut(text) else { continue };
        if verdicts.len() >= MOST_VERDICTS {
            verdicts.clear();
        }
        let verdict =
            verdicts.entry(device.digest).or_insert_with(|| judge(compiled.as_ref()?, device));
        if !verdict
            .clone()
            .map_err(|why| format!("the device selector {:?}: {why}", text.trim()))?
        {
            return Ok(false);
        }
    }
    Ok(true)
}

fn judge(selector: &Expression, device: &Device) -> Result<bool, String> {
    match selector.evaluate([("device", variable(device))]) {
        Ok(Value::Bool(holds)) => Ok(holds),
        Ok(_) => Err("it is neither true nor false".to_owned()),
        Err(ExecutionError::NoSuchKey(key)) => Ok(!device.unknown.is_empty()
            && (device.unknown.contains(&key) || *key == "resource.kubernetes.io")),
        Err(error) => Err(error.to_string()),
    }
}

fn variable(device: &Device) -> Value {
    let parsed = |by: &Result<Expression, String>, text: &String| {
        by.as_ref().ok()?.evaluate([("it", text.as_str().into())]).ok()
    };
    let attributes = device.attributes.iter().map(|(name, value)| {
        let value = match value {
            Attribute::Bool(it) => Some((*it).into()),
            Attribute::Int(it) => Some((*it).into()),
            Attribute::Text(it) => Some(it.as_str().into()),
            Attribute::Version(it) => parsed(&VERSION, it),
        };
        (name, value)
    });
    let capacity = device.capacity.iter().map(|(name, amount)| (name, parsed(&QUANTITY, amount)));
    let fields = [
        ("driver", device.driver.as_str().into()),
        ("attributes", by_domain(&device.driver, attributes)),
        ("capacity", by_domain(&device.driver, capacity)),
    ];
    HashMap::<_, Value>::from(fields).into()
}

fn by_domain<'a>(
    driver: &'a str,
    values: impl Iterator<Item = (&'a String, Option<Value>)>,
) -> Value {
    let mut domains = HashMap::from([(driver, HashMap::new())]);
    for (name, value) in values {
        let (domain, name) = name.split_once('/').unwrap_or((driver, name));
        domains.entry(domain).or_default().extend(value.map(|it| (name, it)));
    }
    domains.into()
}
