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
    for id in ["cluster", "map", "problems", "rollouts", "interruptions", "gpus", "decisions"] {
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
