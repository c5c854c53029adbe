//! Headless Chromium, driven through the `chromedriver` on the PATH.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use drover_sandbox::{Process, free_port, http_client, isolated_command, wait_for};
use serde_json::{Value, json};
use tempfile::TempDir;

const FLAGS: [&str; 10] = [
    "--headless",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--window-size=1440,900",
    // The rest keep it off the network.
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

/// Dropping it kills the browser.
pub struct Browser {
    session: String,
    _driver: Process,
    _home: TempDir,
}

impl Browser {
    pub async fn open(url: &str) -> Result<Self> {
        let (home, port) = (tempfile::tempdir()?, free_port()?);
        let mut command = isolated_command(Path::new("chromedriver"), home.path());
        command.arg(format!("--port={port}")).env("TMPDIR", home.path());
        let driver = Process::spawn(&mut command, &home.path().join("log"))
            .context("install chromium and chromium-driver")?;
        let root = format!("http://127.0.0.1:{port}");
        wait_for("chromedriver to listen", async || {
            Ok(http_client()?.get(format!("{root}/status")).send().await?)
        })
        .await?;

        let mut flags = FLAGS.to_vec();
        // Chromium's own sandbox refuses to start as root.
        flags.extend((home.path().metadata()?.uid() == 0).then_some("--no-sandbox"));
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let started =
            post(&format!("{root}/session"), json!({"capabilities": {"alwaysMatch": wanted}}))
                .await?;
        let session =
            format!("{root}/session/{}", started["sessionId"].as_str().context("no session")?);
        post(&format!("{session}/url"), json!({"url": url})).await?;
        Ok(Self { session, _driver: driver, _home: home })
    }

    pub async fn value(&self, expression: &str) -> Result<Value> {
        self.order("execute/sync", json!({"script": format!("return {expression}"), "args": []}))
            .await
    }

    pub async fn wait_for(&self, expression: &str) -> Result<()> {
        wait_for(expression, async || {
            ensure!(
                self.value(expression).await? == true,
                "the page says: {}",
                self.value("document.body.innerText.slice(0, 2000)").await?
            );
            Ok(())
        })
        .await
    }

    /// As a phone or a small laptop shows it.
    pub async fn set_width(&self, width: u32) -> Result<()> {
        let params =
            json!({"width": width, "height": 844, "deviceScaleFactor": 1, "mobile": false});
        self.order(
            "goog/cdp/execute",
            json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": params}),
        )
        .await
        .map(drop)
    }

    /// Sends a key to whatever has the focus.
    pub async fn press(&self, key: &str) -> Result<()> {
        let actions = ["keyDown", "keyUp"].map(|it| json!({"type": it, "value": key}));
        self.order(
            "actions",
            json!({"actions": [{"type": "key", "id": "keys", "actions": actions}]}),
        )
        .await
        .map(drop)
    }

    pub async fn click(&self, selector: &str) -> Result<()> {
        self.on_element(selector, "click", json!({})).await
    }

    pub async fn type_in(&self, selector: &str, text: &str) -> Result<()> {
        self.on_element(selector, "value", json!({"text": text})).await
    }

    /// Exceptions, failed requests and breaches of the content security policy.
    pub async fn errors(&self) -> Result<Value> {
        self.order("se/log", json!({"type": "browser"})).await
    }

    async fn on_element(&self, selector: &str, action: &str, body: Value) -> Result<()> {
        let found =
            self.order("element", json!({"using": "css selector", "value": selector})).await?;
        let id =
            found.as_object().and_then(|it| it.values().next()?.as_str()).context("no element")?;
        self.order(&format!("element/{id}/{action}"), body).await.map(drop)
    }

    async fn order(&self, path: &str, body: Value) -> Result<Value> {
        post(&format!("{}/{path}", self.session), body).await
    }
}

async fn post(url: &str, body: Value) -> Result<Value> {
    let response = http_client()?.post(url).json(&body).send().await?;
    let (status, mut reply) = (response.status(), response.json::<Value>().await?);
    ensure!(status.is_success(), "{}", reply["value"]["message"]);
    Ok(reply["value"].take())
}
