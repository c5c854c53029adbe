//! Hourly Linux prices: list prices from the Pricing API, spot prices from EC2.

use std::collections::HashMap;
use std::time::SystemTime;

use aws_sdk_pricing::types::{Filter, FilterType};
use serde_json::Value;

use crate::Error;
use crate::api::{Api, PAGE};

const PRODUCTS_PER_PAGE: i32 = 100;

/// By instance type and zone.
pub(super) type Spot = HashMap<(String, String), f64>;

/// By instance type.
pub(super) async fn on_demand(api: &Api) -> Result<HashMap<String, f64>, Error> {
    const ACTION: &str = "pricing:GetProducts";
    let mut prices = HashMap::new();
    // Metal is filed apart. The ordinary list comes second, and wins for a type that is in both.
    for (tenancy, family) in
        [("Dedicated", "Compute Instance (bare metal)"), ("Shared", "Compute Instance")]
    {
        let terms = [
            ("regionCode", api.region.as_str()),
            ("operatingSystem", "Linux"),
            ("preInstalledSw", "NA"),
            ("capacitystatus", "Used"),
            ("marketoption", "OnDemand"),
            ("tenancy", tenancy),
            ("productFamily", family),
        ];
        let filters = terms.iter().filter_map(|(field, value)| {
            Filter::builder().r#type(FilterType::TermMatch).field(*field).value(*value).build().ok()
        });
        let request = api
            .pricing
            .get_products()
            .service_code("AmazonEC2")
            .set_filters(Some(filters.collect()))
            .max_results(PRODUCTS_PER_PAGE);
        let read =
            |products: Vec<String>| products.iter().filter_map(|text| product(text)).collect();
        prices.extend(
            api.list(
                ACTION,
                |token| request.clone().set_next_token(token).send(),
                |page| (page.price_list.map(read), page.next_token),
            )
            .await?,
        );
    }
    if prices.is_empty() {
        return Err(Error::Unanswered {
            action: ACTION,
            cause: format!("it has no prices for {}", api.region),
        });
    }
    Ok(prices)
}

fn product(text: &str) -> Option<(String, f64)> {
    let product: Value = serde_json::from_str(text).ok()?;
    let name = product.pointer("/product/attributes/instanceType")?.as_str()?;
    let terms = product.pointer("/terms/OnDemand")?.as_object()?.values();
    let dimensions = terms
        .filter_map(|term| term.get("priceDimensions")?.as_object())
        .flat_map(|it| it.values());
    // Each has one currency: yuan in China, dollars elsewhere.
    let price = dimensions
        .filter_map(|it| it.get("pricePerUnit")?.as_object()?.values().next()?.as_str())
        .find_map(positive)?;
    Some((name.to_owned(), price))
}

/// A price of zero is a placeholder, and would win every plan.
fn positive(text: &str) -> Option<f64> {
    text.parse().ok().filter(|price: &f64| price.is_finite() && *price > 0.0)
}

pub(super) async fn spot(api: &Api) -> Result<Spot, Error> {
    let request = api
        .ec2
        .describe_spot_price_history()
        .product_descriptions("Linux/UNIX")
        .product_descriptions("Linux/UNIX (Amazon VPC)")
        .start_time(SystemTime::now().into())
        .max_results(PAGE);
    let send = |token| request.clone().set_next_token(token).send();
    let mut history = api
        .list("ec2:DescribeSpotPriceHistory", send, |page| {
            (page.spot_price_history, page.next_token)
        })
        .await?;
    // A price that changed while we read is listed twice, and the later entry must win.
    history.sort_by_key(|entry| entry.timestamp);
    Ok(history
        .into_iter()
        .filter_map(|it| {
            Some((
                (it.instance_type?.to_string(), it.availability_zone?),
                positive(&it.spot_price?)?,
            ))
        })
        .collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_product_has_a_price_only_if_it_is_above_zero() {
        let listed = |price: Value| {
            let terms = json!({"OnDemand": {"A.B": {"priceDimensions": {"A.B.C": {"unit": "Hrs", "pricePerUnit": price}}}}});
            product(
                &json!({"product": {"attributes": {"instanceType": "m5.large"}}, "terms": terms})
                    .to_string(),
            )
        };
        assert_eq!(listed(json!({"USD": "0.0960000000"})), Some(("m5.large".to_owned(), 0.096)));
        assert_eq!(listed(json!({"CNY": "0.678"})), Some(("m5.large".to_owned(), 0.678)));
        assert_eq!(listed(json!({"USD": "0.0000000000"})), None);
        assert_eq!(listed(json!({"USD": "inf"})), None);
        assert_eq!(product("<html>"), None);
    }
}
