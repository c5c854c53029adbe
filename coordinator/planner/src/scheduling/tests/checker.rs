//! Judges a plan as kube-scheduler would, from the Kubernetes objects alone.
//!
//! It shares no code with the planner: it reads the objects as JSON, with its own selectors and
//! arithmetic. A plan passes if its pods can be bound one by one, each passing every filter.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::world::World;
use crate::output::Provisioning;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
/// Some valid plans can be bound only in some orders.
const ORDERS_TRIED: u64 = 30;

struct Cluster<'w> {
    nodes: &'w [Value],
    others: &'w [Value],
    /// Each pod with its node.
    bound: Vec<(&'w Value, &'w Value)>,
}

/// `choose` picks the offering that EC2 gives each launch, out of so many.
pub fn check(
    before: &World,
    plan: &Provisioning,
    choose: impl FnMut(usize) -> usize,
) -> Result<(), String> {
    let mut world = before.clone();
    world.boot(|_| 0);
    let launched = world.record(plan);
    world.boot(choose);
    let seats = World::seats(plan, &launched);
    let leaving: Vec<_> =
        world.claims.iter().filter(|it| it.is_leaving()).map(|it| json!(it.name())).collect();
    let nodes: Vec<_> = world
        .nodes
        .iter()
        .map(|it| json!(it))
        .filter(|it| !leaving.contains(&it["metadata"]["name"]))
        .collect();
    let node = |name: &str| nodes.iter().find(|it| it["metadata"]["name"] == name);
    let pods: Vec<_> = world.pods.iter().map(|it| json!(it)).collect();
    let daemons: Vec<_> = world.daemon_sets.iter().map(|it| daemon_pod(&json!(it))).collect();
    let (mut bound, mut waiting) = (Vec::new(), Vec::new());
    for pod in &pods {
        match seats.get(text(&pod["metadata"]["name"])) {
            Some(seat) => {
                waiting.push((pod, node(seat).ok_or(format!("{seat} is no node that stays"))?))
            }
            None => bound.extend(node(text(&pod["spec"]["nodeName"])).map(|node| (pod, node))),
        }
    }
    for node in &nodes {
        bound.extend(
            daemons
                .iter()
                .filter(|pod| selects(pod, node) && tolerates(pod, node))
                .map(|pod| (pod, node)),
        );
    }
    let mut verdict = Ok(());
    for seed in 0..ORDERS_TRIED {
        verdict = Cluster { nodes: &nodes, others: &world.others, bound: bound.clone() }
            .bind_all(waiting.clone());
        if verdict.is_ok() {
            break;
        }
        let mut random = fastrand::Rng::with_seed(seed);
        random.shuffle(&mut waiting);
        if seed % 2 == 0 {
            let rank: BTreeMap<_, _> = pods.iter().map(|pod| (app(pod), random.u32(..))).collect();
            waiting.sort_by_key(|(pod, _)| rank[app(pod)]);
        }
    }
    verdict
}

impl<'w> Cluster<'w> {
    fn bind_all(&mut self, mut waiting: Vec<(&'w Value, &'w Value)>) -> Result<(), String> {
        while !waiting.is_empty() {
            let (before, mut last) = (waiting.len(), String::new());
            waiting.retain(|&(pod, node)| {
                let refusal = self.refusal(pod, node);
                match refusal {
                    Some(why) => {
                        last = format!(
                            "{} on {}: {why}",
                            pod["metadata"]["name"], node["metadata"]["name"]
                        )
                    }
                    None => self.bound.push((pod, node)),
                }
                refusal.is_some()
            });
            if waiting.len() == before {
                return Err(last);
            }
        }
        Ok(())
    }

    fn refusal(&self, pod: &Value, node: &Value) -> Option<&'static str> {
        let here: Vec<_> =
            self.bound.iter().filter(|it| std::ptr::eq(it.1, node)).map(|it| it.0).collect();
        let mut used = requests(pod);
        for (name, amount) in here.iter().flat_map(|it| requests(it)) {
            used.entry(name).and_modify(|sum| *sum += amount);
        }
        let filters: [(&dyn Fn() -> bool, _); 8] = [
            (
                &|| {
                    used.iter()
                        .all(|(name, sum)| *sum <= quantity(&node["status"]["allocatable"][name]))
                },
                "resources",
            ),
            (&|| selects(pod, node), "node selector"),
            (&|| tolerates(pod, node), "taints"),
            (&|| here.iter().all(|other| ports(other).is_disjoint(&ports(pod))), "host ports"),
            (&|| self.reaches_volumes(pod, node), "volumes"),
            (&|| self.keeps_apart(pod, node), "anti-affinity"),
            (&|| self.keeps_company(pod, node), "affinity"),
            (
                &|| {
                    list(&pod["spec"]["topologySpreadConstraints"])
                        .all(|it| self.keeps_spread(pod, node, it))
                },
                "spread",
            ),
        ];
        filters.into_iter().find(|(passes, _)| !passes()).map(|(_, name)| name)
    }

    fn find(&self, kind: &str, name: &Value) -> &Value {
        self.others
            .iter()
            .find(|it| it["kind"] == kind && it["metadata"]["name"] == *name)
            .unwrap_or(&Value::Null)
    }

    fn reaches_volumes(&self, pod: &Value, node: &Value) -> bool {
        list(&pod["spec"]["volumes"]).all(|it| {
            let claim =
                self.find("PersistentVolumeClaim", &it["persistentVolumeClaim"]["claimName"]);
            let volume = self.find("PersistentVolume", &claim["spec"]["volumeName"]);
            node_terms_hold(&volume["spec"]["nodeAffinity"]["required"], node)
        })
    }

    fn term_selects(&self, owner: &Value, term: &Value, pod: &Value) -> bool {
        let namespace = &pod["metadata"]["namespace"];
        let in_namespace = match (term.get("namespaces"), term.get("namespaceSelector")) {
            (None, None) => *namespace == owner["metadata"]["namespace"],
            _ => {
                list(&term["namespaces"]).any(|it| it == namespace)
                    || labels_match(&term["namespaceSelector"], self.find("Namespace", namespace))
            }
        };
        let same = |key: &Value| {
            label(owner, text(key)).is_none_or(|own| label(pod, text(key)) == Some(own))
        };
        in_namespace
            && labels_match(&term["labelSelector"], pod)
            && list(&term["matchLabelKeys"]).all(same)
    }

    fn keeps_apart(&self, pod: &Value, node: &Value) -> bool {
        let shuns = |(one, its): (&Value, &Value), (other, theirs): (&Value, &Value)| {
            list(&one["spec"]["affinity"]["podAntiAffinity"][REQUIRED])
                .any(|term| same_domain(term, its, theirs) && self.term_selects(one, term, other))
        };
        !self.bound.iter().any(|other| shuns((pod, node), *other) || shuns(*other, (pod, node)))
    }

    fn keeps_company(&self, pod: &Value, node: &Value) -> bool {
        let terms = || list(&pod["spec"]["affinity"]["podAffinity"][REQUIRED]);
        let meets_all = |other: &Value| terms().all(|term| self.term_selects(pod, term, other));
        let company = || self.bound.iter().filter(|it| meets_all(it.0));
        let anywhere = || company().any(|it| terms().any(|term| same_domain(term, it.1, it.1)));
        terms().all(|term| same_domain(term, node, node))
            && (terms().all(|term| company().any(|it| same_domain(term, node, it.1)))
                || (meets_all(pod) && !anywhere()))
    }

    fn keeps_spread(&self, pod: &Value, node: &Value, rule: &Value) -> bool {
        let is_hard = |it: &&Value| it["whenUnsatisfiable"] == "DoNotSchedule";
        let key = text(&rule["topologyKey"]);
        let eligible = |node: &Value| {
            list(&pod["spec"]["topologySpreadConstraints"])
                .filter(is_hard)
                .all(|it| same_domain(it, node, node))
                && (rule["nodeAffinityPolicy"] == "Ignore" || selects(pod, node))
                && (rule["nodeTaintsPolicy"] != "Honor" || tolerates(pod, node))
        };
        let mut counts: BTreeMap<_, i64> =
            self.nodes.iter().filter(|it| eligible(it)).map(|it| (label(it, key), 0)).collect();
        for (_, its) in self
            .bound
            .iter()
            .filter(|(other, its)| self.term_selects(pod, rule, other) && eligible(its))
        {
            *counts.entry(label(its, key)).or_default() += 1;
        }
        let enough = counts.len() as u64 >= rule["minDomains"].as_u64().unwrap_or(1);
        let least = counts.values().copied().min().filter(|_| enough).unwrap_or(0);
        let after = counts
            .get(&label(node, key))
            .map(|it| it + i64::from(self.term_selects(pod, rule, pod)));
        !is_hard(&rule)
            || after.is_some_and(|after| after - least <= rule["maxSkew"].as_i64().unwrap())
    }
}

fn daemon_pod(set: &Value) -> Value {
    let mut pod = set["spec"]["template"].clone();
    pod["metadata"]["namespace"] = set["metadata"]["namespace"].clone();
    pod
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn label<'v>(object: &'v Value, key: &str) -> Option<&'v str> {
    object["metadata"]["labels"][key].as_str()
}

fn app(pod: &Value) -> &str {
    text(&pod["metadata"]["ownerReferences"][0]["name"])
}

fn same_domain(term: &Value, one: &Value, other: &Value) -> bool {
    let key = text(&term["topologyKey"]);
    label(one, key).is_some() && label(one, key) == label(other, key)
}

fn holds(expression: &Value, object: &Value) -> bool {
    let value = label(object, text(&expression["key"]));
    let listed = list(&expression["values"]).any(|it| it.as_str() == value);
    let difference =
        || Some(value?.parse::<i64>().ok()? - text(&expression["values"][0]).parse::<i64>().ok()?);
    match text(&expression["operator"]) {
        "In" => listed,
        "NotIn" => !listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => difference().is_some_and(|it| it > 0),
        "Lt" => difference().is_some_and(|it| it < 0),
        other => panic!("no operator {other}"),
    }
}

fn has_all(labels: &Value, object: &Value) -> bool {
    labels
        .as_object()
        .into_iter()
        .flatten()
        .all(|(key, value)| label(object, key) == value.as_str())
}

fn labels_match(selector: &Value, object: &Value) -> bool {
    !selector.is_null()
        && has_all(&selector["matchLabels"], object)
        && list(&selector["matchExpressions"]).all(|it| holds(it, object))
}

fn node_terms_hold(selector: &Value, node: &Value) -> bool {
    selector.is_null()
        || list(&selector["nodeSelectorTerms"])
            .any(|term| list(&term["matchExpressions"]).all(|it| holds(it, node)))
}

fn selects(pod: &Value, node: &Value) -> bool {
    has_all(&pod["spec"]["nodeSelector"], node)
        && node_terms_hold(&pod["spec"]["affinity"]["nodeAffinity"][REQUIRED], node)
}

fn tolerates(pod: &Value, node: &Value) -> bool {
    list(&node["spec"]["taints"]).filter(|it| it["effect"] != "PreferNoSchedule").all(|taint| {
        list(&pod["spec"]["tolerations"]).any(|it| {
            let agrees = |field: &str| it[field].is_null() || it[field] == taint[field];
            agrees("key")
                && agrees("effect")
                && (it["operator"] == "Exists" || text(&it["value"]) == text(&taint["value"]))
        })
    })
}

fn ports(pod: &Value) -> BTreeSet<(u64, &str)> {
    let all = list(&pod["spec"]["containers"]).flat_map(|it| list(&it["ports"]));
    all.filter_map(|it| Some((it["hostPort"].as_u64()?, it["protocol"].as_str().unwrap_or("TCP"))))
        .collect()
}

/// In thousandths.
fn quantity(value: &Value) -> i128 {
    let value = value.as_str().unwrap_or("0");
    let digits = value.trim_end_matches(char::is_alphabetic);
    let unit = match &value[digits.len()..] {
        "m" => 1,
        "" => 1000,
        "Ki" => 1000 << 10,
        "Mi" => 1000 << 20,
        "Gi" => 1000 << 30,
        other => panic!("no unit {other}"),
    };
    digits.parse::<i128>().unwrap() * unit
}

fn requests(pod: &Value) -> BTreeMap<String, i128> {
    let spec = &pod["spec"];
    let lists = list(&spec["containers"])
        .chain(list(&spec["initContainers"]))
        .map(|it| &it["resources"]["requests"]);
    let names =
        lists.chain([&spec["overhead"]]).filter_map(Value::as_object).flat_map(|it| it.keys());
    let total = |name: &String| {
        let own = |container: &Value| quantity(&container["resources"]["requests"][name]);
        let (mut sidecars, mut peak) = (0, 0);
        for init in list(&spec["initContainers"]) {
            peak = peak.max(sidecars + own(init));
            sidecars += if init["restartPolicy"] == "Always" { own(init) } else { 0 };
        }
        let containers = peak.max(sidecars + list(&spec["containers"]).map(own).sum::<i128>());
        spec["resources"]["requests"].get(name).map_or(containers, quantity)
            + quantity(&spec["overhead"][name])
    };
    names.map(|name| (name.clone(), total(name))).chain([("pods".to_owned(), 1000)]).collect()
}
