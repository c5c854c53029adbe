//! The page over HTTP, and in headless Chromium. `make test-browser` runs the ignored tests.

mod browser;
mod fleet;

use std::time::Instant;

use anyhow::Result;
use drover_dashboard::Dashboard;
use drover_sandbox::http_client;
use jiff::Timestamp;
use serde_json::json;
use tokio::net::TcpListener;

use browser::Browser;

/// It would end an attribute, open an element and run a script, if it were ever parsed.
const MARKUP: &str =
    r#""'><img src=x onerror="window.broken=1"><script>window.broken=1</script>&amp;"#;

async fn serve(dashboard: &Dashboard) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(dashboard.clone().serve(listener));
    Ok(url)
}

#[tokio::test]
async fn only_a_get_under_a_local_name_is_answered() -> Result<()> {
    let (dashboard, http) = (Dashboard::new("test", "one"), http_client()?);
    let url = format!("{}/api/v1/overview", serve(&dashboard).await?);
    assert_eq!(http.get(&url).send().await?.status(), 503);
    fleet::show(&dashboard, 3, "", Timestamp::now())?;
    assert_eq!(http.get(&url).header("host", "localhost:9000").send().await?.status(), 200);
    assert_eq!(http.get(&url).header("host", "localhost.example").send().await?.status(), 403);
    assert_eq!(http.post(&url).send().await?.status(), 405);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn markup_in_names_and_messages_stays_text() -> Result<()> {
    let dashboard = Dashboard::new(MARKUP, "one");
    fleet::show(&dashboard, 30, MARKUP, Timestamp::now())?;
    let browser = Browser::open(&serve(&dashboard).await?).await?;
    browser.wait_for("document.querySelectorAll('.nodes button').length === 30").await?;
    browser.click(".nodes .faulty").await?;
    for id in
        ["cluster", "map", "problems", "pending", "rollouts", "interruptions", "gpus", "decisions"]
    {
        browser
            .wait_for(&format!(
                "document.getElementById('{id}').textContent.includes({})",
                json!(MARKUP)
            ))
            .await?;
    }
    let in_details = format!(
        "[...document.querySelectorAll('#answer li')].some(it => it.textContent.includes({}))",
        json!(MARKUP)
    );
    browser.wait_for(&in_details).await?;
    assert_eq!(
        browser
            .value("[document.images.length, document.scripts.length, 'broken' in window]")
            .await?,
        json!([1, 1, false])
    );
    assert_eq!(browser.errors().await?, json!([]));
    Ok(())
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn a_node_can_be_found_and_explained_among_5000() -> Result<()> {
    let dashboard = Dashboard::new("large", "one");
    fleet::show(&dashboard, 5000, "", Timestamp::now())?;
    let browser = Browser::open(&serve(&dashboard).await?).await?;
    browser.wait_for("document.querySelectorAll('.nodes button').length === 5000").await?;
    // The whole map is on a laptop's screen after one scroll at most.
    browser.wait_for("document.getElementById('map').offsetHeight < 900 && document.body.scrollWidth <= innerWidth").await?;

    let began = Instant::now();
    browser.type_in("#search", "node-4321\u{e007}").await?;
    browser
        .wait_for("document.querySelectorAll('.nodes button:not(.missed)').length === 1")
        .await?;
    browser
        .wait_for("document.getElementById('answer').textContent.includes('20 pods of shop/web')")
        .await?;
    println!("typed a name and read its explanation in {:.1?}", began.elapsed());

    browser.value("window.before = document.querySelector('.nodes button'), null").await?;
    fleet::show(&dashboard, 4999, "", Timestamp::now())?;
    browser.wait_for("document.querySelectorAll('.nodes button').length === 4999").await?;
    assert_eq!(
        browser.value("window.before.isConnected").await?,
        json!(true),
        "a refresh rebuilt the map"
    );
    assert_eq!(browser.errors().await?, json!([]));
    Ok(())
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn a_view_that_is_out_of_date_says_so() -> Result<()> {
    let dashboard = Dashboard::new("stale", "one");
    let browser = Browser::open(&serve(&dashboard).await?).await?;
    browser
        .wait_for("document.getElementById('trouble').innerText.includes('standing by')")
        .await?;
    fleet::show(&dashboard, 3, "", Timestamp::now() - jiff::SignedDuration::from_mins(10))?;
    browser
        .wait_for("document.getElementById('trouble').innerText.includes('has not planned for')")
        .await?;
    fleet::show(&dashboard, 3, "", Timestamp::now())?;
    browser.wait_for("document.getElementById('trouble').hidden && document.querySelectorAll('#chart path').length === 2").await
}

const ENTER: &str = "\u{e007}";
const ESCAPE: &str = "\u{e00c}";
const TAB: &str = "\u{e004}";

fn says(id: &str, words: &str) -> String {
    format!("document.getElementById('{id}').textContent.includes({})", json!(words))
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn a_search_can_be_shared_and_followed_by_keyboard_through_refreshes() -> Result<()> {
    let dashboard = Dashboard::new("keys", "one");
    fleet::show(&dashboard, 300, "", Timestamp::now())?;
    let url = serve(&dashboard).await?;
    let browser = Browser::open(&format!("{url}/#q=workload:web+zone:zone-1+pool-2")).await?;
    browser.wait_for(&says("found", "20 nodes found")).await?;
    browser.click("#search").await?;
    for key in [TAB, TAB, ENTER] {
        browser.press(key).await?;
    }
    browser.wait_for(&says("answer", "20 pods of shop/web")).await?;
    fleet::show(&dashboard, 200, "", Timestamp::now())?;
    browser.wait_for(&says("found", "13 nodes found")).await?;
    browser
        .wait_for("document.activeElement.id === 'close' && location.hash.endsWith('node=node-7')")
        .await?;
    browser.press(ESCAPE).await?;
    fleet::show(&dashboard, 100, "", Timestamp::now())?;
    browser.wait_for(&says("found", "7 nodes found")).await?;
    browser.wait_for("document.activeElement.dataset.node === 'node-7'").await?;
    browser.type_in("#search", " on-demand").await?;
    browser.wait_for(&says("found", "None of drover's nodes matches")).await?;
    assert_eq!(browser.errors().await?, json!([]));
    Ok(())
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn a_new_leader_tells_the_story_of_a_node_that_the_last_one_removed() -> Result<()> {
    let (first, second) = (Dashboard::new("test", "one"), Dashboard::new("test", "two"));
    fleet::show(&first, 3, "", Timestamp::now() - jiff::SignedDuration::from_hours(2))?;
    fleet::show(&first, 2, "", Timestamp::now() - jiff::SignedDuration::from_hours(1))?;
    fleet::show(&second, 1, "", Timestamp::now())?;
    second.restore_history(&first.history()?).map_err(anyhow::Error::msg)?;
    let browser = Browser::open(&serve(&second).await?).await?;
    browser.wait_for(&says("decisions", "Removednode-2")).await?;
    browser
        .wait_for(
            "document.querySelector('#chart svg').ariaLabel.endsWith('from $0.450 to $0.150')",
        )
        .await?;
    browser.wait_for(&says("figures", "$0.150")).await?;
    browser.wait_for(&says("bill", "shop")).await?;
    browser.wait_for("document.querySelector('#distance li') !== null").await?;
    browser.click("#decisions [data-node=node-2]").await?;
    browser.wait_for(&says("answer", "UTC. It was in pool pool-2")).await
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn every_zone_and_message_can_be_read_on_a_small_screen() -> Result<()> {
    let dashboard = Dashboard::new("phone", "one");
    fleet::show(&dashboard, 30, &"-long".repeat(10), Timestamp::now())?;
    let browser = Browser::open(&serve(&dashboard).await?).await?;
    for width in [390, 1024] {
        browser.set_width(width).await?;
        browser
            .wait_for(&format!(
                "innerWidth === {width} && document.documentElement.scrollWidth <= {width}"
            ))
            .await?;
        browser.wait_for("document.querySelector('#decisions div')?.offsetWidth > 280").await?;
        let is_inside = "it.offsetWidth > 0 && it.getBoundingClientRect().right <= document.getElementById('map').parentNode.getBoundingClientRect().right";
        browser.wait_for(&format!("[...document.querySelectorAll('.nodes button')].filter(it => {is_inside}).length === 30")).await?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn a_request_that_hangs_greys_the_page_and_holds_up_no_other() -> Result<()> {
    let dashboard = Dashboard::new("hung", "one");
    fleet::show(&dashboard, 30, "", Timestamp::now())?;
    let browser = Browser::open(&serve(&dashboard).await?).await?;
    browser.wait_for(&says("problems", "it fell off the bus (action: report)")).await?;
    let hang = "window.real = fetch, window.fetch = (path, { signal }) => path.endsWith('overview') ? new Promise((_, fail) => signal.onabort = () => fail(signal.reason)) : real(path), scrollTo(0, 9999)";
    browser.value(hang).await?;
    browser.wait_for(&says("trouble", "The coordinator may be down")).await?;
    browser.wait_for("scrollY > 0 && document.getElementById('trouble').getBoundingClientRect().top === 0 && document.title.startsWith('Out of date')").await?;
    browser.value("location.hash = 'node=node-3'").await?;
    browser.wait_for(&says("answer", "20 pods of shop/web")).await?;
    browser.value("window.fetch = real, null").await?;
    browser.wait_for("!document.body.classList.contains('stale')").await
}
