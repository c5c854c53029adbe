//! Pricing `GetProducts`: on-demand Linux prices, each product a JSON document inside a string.

use drover_planner::catalog::InstanceType;
use serde_json::{Value, json};

use super::REGION;
use super::ec2::instance_types;
use super::wire::{Params, Refusal, Reply};

const LARGEST_PAGE: u64 = 100;

pub(super) fn handle(action: &str, params: &Value) -> Reply {
    if action != "GetProducts" {
        return Err(Refusal::unknown_action(action));
    }
    let size = params["MaxResults"].number().unwrap_or(LARGEST_PAGE);
    if params["ServiceCode"] != "AmazonEC2" || !(1..=LARGEST_PAGE).contains(&size) {
        return Err(Refusal::new(
            "InvalidParameterException",
            "ServiceCode or MaxResults is invalid.",
        ));
    }
    let passes = |it: &InstanceType| {
        params["Filters"].items().iter().all(|filter| {
            let mut fields = attributes(it).into_iter().chain([("productFamily", family(it))]);
            let (field, value) = (filter["Field"].text(), filter["Value"].text());
            fields.any(|(name, own)| {
                name.eq_ignore_ascii_case(field) && own.eq_ignore_ascii_case(value)
            })
        })
    };
    let start = params["NextToken"].number().unwrap_or(0) as usize;
    let mut found = instance_types()
        .iter()
        .enumerate()
        .skip(start)
        .filter(|(_, it)| it.on_demand > 0.0 && passes(it));
    let page: Vec<_> =
        found.by_ref().take(size as usize).map(|(_, it)| product(it).to_string()).collect();
    let next = found.next().map(|(position, _)| position.to_string());
    Ok(json!({"FormatVersion": "aws_v1", "PriceList": page, "NextToken": next}))
}

fn family(it: &InstanceType) -> &'static str {
    if it.hypervisor.is_empty() { "Compute Instance (bare metal)" } else { "Compute Instance" }
}

fn attributes(it: &InstanceType) -> [(&'static str, &str); 8] {
    [
        ("servicecode", "AmazonEC2"),
        ("instanceType", &it.name),
        ("regionCode", REGION),
        ("operatingSystem", "Linux"),
        ("preInstalledSw", "NA"),
        ("capacitystatus", "Used"),
        ("marketoption", "OnDemand"),
        ("tenancy", if it.hypervisor.is_empty() { "Dedicated" } else { "Shared" }),
    ]
}

fn product(it: &InstanceType) -> Value {
    let sku = it.name.to_uppercase().replace('.', "");
    let rate = json!({"unit": "Hrs", "pricePerUnit": {"USD": format!("{:.10}", it.on_demand)}});
    json!({
        "serviceCode": "AmazonEC2",
        "product": {"sku": sku, "productFamily": family(it), "attributes": Value::from_iter(attributes(it))},
        "terms": {"OnDemand": {format!("{sku}.TERM"): {"priceDimensions": {format!("{sku}.TERM.RATE"): rate}}}},
    })
}
