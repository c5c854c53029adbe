//! Files go in as text, and the tests read what `drover import` would print.

mod checks;
mod eksctl;
mod fuzz;
mod karpenter;
mod kops;
mod ocean;
mod reading;
mod terraform;

use std::collections::BTreeSet;

use serde_json::Value as Json;

use crate::{Input, Knowledge, Loaded, Remark, load};

macro_rules! example {
    ($path:literal) => {
        include_str!(concat!("../../../../examples/import/", $path))
    };
}
use example;

fn read_all(files: &[(&str, &str)]) -> Loaded {
    let input = |(name, text): &(&str, &str)| Input {
        name: (*name).to_owned(),
        text: (*text).to_owned(),
        in_folder: false,
    };
    let families =
        || ["c5", "c5d", "c6i", "m5", "r5"].map(str::to_owned).into_iter().collect::<BTreeSet<_>>();
    let inputs: Vec<_> = files.iter().map(input).collect();
    load(&inputs, &Knowledge { pool_faults: |_| Vec::new(), families, admission: true })
}

fn lines(remarks: &[Remark]) -> String {
    remarks.iter().map(|it| format!("{it}\n")).collect()
}

fn faults(name: &str, text: &str) -> String {
    lines(&read_all(&[(name, text)]).faults)
}

struct Imported {
    yaml: String,
    notes: String,
    objects: Vec<Json>,
}

/// Imports files that must have no fault, and checks that the result has none and is settled.
fn import_all(files: &[(&str, &str)]) -> Imported {
    let loaded = read_all(files);
    assert_eq!(lines(&loaded.faults), "");
    let yaml = loaded.to_yaml().unwrap();
    let again = read_all(&[("out.yaml", &yaml)]);
    assert_eq!(
        lines(&again.faults) + &lines(&again.refusals) + &lines(&again.warnings),
        "",
        "{yaml}"
    );
    assert_eq!(again.to_yaml().unwrap(), yaml);
    let objects = serde_saphyr::from_multiple(&yaml).unwrap();
    Imported { yaml, notes: lines(&loaded.notes) + &lines(&loaded.warnings), objects }
}

fn import(name: &str, text: &str) -> Imported {
    import_all(&[(name, text)])
}

impl Imported {
    fn spec(&self, kind: &str, name: &str) -> &Json {
        let found =
            self.objects.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == name);
        &found.unwrap_or_else(|| panic!("no {kind} {name} in\n{}", self.yaml))["spec"]
    }

    fn pool(&self, name: &str) -> &Json {
        self.spec("NodePool", name)
    }

    fn class(&self, name: &str) -> &Json {
        self.spec("EC2NodeClass", name)
    }

    fn pools(&self) -> Vec<&str> {
        let pools = self.objects.iter().filter(|it| it["kind"] == "NodePool");
        pools.filter_map(|it| it["metadata"]["name"].as_str()).collect()
    }

    /// Each as `name Operator a,b`, with the key's domain left out.
    fn requirements(&self, pool: &str) -> Vec<String> {
        let all = self.pool(pool)["template"]["spec"]["requirements"].as_array().unwrap();
        let short = |it: &Json| {
            let values: Vec<_> =
                it["values"].as_array().into_iter().flatten().filter_map(Json::as_str).collect();
            let key = it["key"].as_str().unwrap().rsplit('/').next().unwrap();
            format!("{key} {} {}", it["operator"].as_str().unwrap(), values.join(","))
                .trim()
                .to_owned()
        };
        all.iter().map(short).collect()
    }

    #[track_caller]
    fn says(&self, words: &str) {
        has(&self.notes, words);
    }
}

#[track_caller]
fn has(text: &str, words: &str) {
    assert!(text.contains(words), "{words:?} is not in:\n{text}");
}
