//! `drover cost`: who spends the bill, and what keeps it from being lower.

use anyhow::Result;
use clap::Args;
use drover_explain::cost::{Costs, Distance, Grouping};
use jiff::Timestamp;
use serde::Serialize;

use crate::connect::{Target, block_on};
use crate::mirror::Mirror;
use crate::observe::{coordinators_catalog, set_catalog};
use crate::terminal::{Format, HEADING, Text, money, monthly, percent, print_json};

#[derive(Args)]
pub(crate) struct Options {
    /// What to split the bill by: namespace, workload, pool or label:KEY
    #[arg(long, value_name = "WHAT", default_value = "namespace")]
    by: Grouping,
    /// The format of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Serialize)]
struct Output {
    #[serde(flatten)]
    costs: Costs,
    distance: Distance,
}

pub(crate) fn run(target: &Target, options: &Options) -> Result<()> {
    let snapshot = block_on(async {
        let client = target.connect().await?;
        let mut mirror = Mirror::new(&client, false).with_fleet().with_planning();
        let mut snapshot = mirror.read().await?.snapshot;
        mirror.require_drover()?;
        set_catalog(&mut snapshot, coordinators_catalog(target, &client).await);
        Ok(snapshot)
    })?;
    let now = Timestamp::now();
    let output = Output {
        costs: Costs::of(&snapshot, &options.by, now),
        distance: Distance::of(&snapshot, now),
    };
    match options.output {
        Format::Json => print_json(&output),
        Format::Text => render(&output).print(),
    }
}

fn render(Output { costs, distance }: &Output) -> Text {
    let (mut text, bill) = (Text::default(), costs.bill_per_hour);
    let row = |name: &str, cost: f64| {
        vec![
            name.to_owned(),
            money(cost),
            monthly(cost),
            percent((bill > 0.0).then(|| cost / bill)),
        ]
    };
    let rows = costs.rows.iter().map(|it| row(&it.name, it.per_hour));
    text.table(
        &["NAME", ">AN HOUR", ">A MONTH", ">SHARE"],
        rows.chain([row("(idle)", costs.idle_per_hour)]),
    );
    text.line("");
    text.styled(
        HEADING,
        format_args!("The bill is {} an hour, {} a month.", money(bill), monthly(bill)),
    );
    for it in &costs.commitments {
        text.line(format_args!("Commitment {} is {} used.", it.name, percent(Some(it.used))));
    }
    if distance.per_hour <= 0.0 {
        text.line("No cheaper fleet was found for these pods.");
        return text;
    }
    text.section(format_args!(
        "The cheapest fleet would cost {} an hour less",
        money(distance.per_hour)
    ));
    let parts = [
        ("spread and anti-affinity", distance.spread),
        ("headroom and minimums", distance.headroom),
        ("protected pods", distance.protected_pods),
        ("budgets, windows and policy", distance.budgets),
        ("not yet consolidated", distance.unconsolidated),
    ];
    let rows = parts.into_iter().filter(|it| it.1 > 0.0).map(|(name, cost)| row(name, cost));
    text.table(&["HELD BY", ">AN HOUR", ">A MONTH", ">SHARE"], rows);
    text
}
