//! The NVML child process. Each line on standard input asks for every GPU, starting with the index
//! on that line. Xids are sent as they come. It lives no longer than its standard input.

use std::{
    io::{self, Write},
    path::Path,
    process,
    sync::mpsc,
    thread,
    time::Duration,
};

use nvml_wrapper::{
    EventSet, Nvml, bitmasks::event::EventTypes, enums::event::XidError, error::NvmlError,
};

use super::{query, sample::Message};

/// Serves the agent that started this process, from the given libnvidia-ml, until it hangs up.
pub fn serve_nvml(library: &Path) -> io::Result<()> {
    let requests = requests()?;
    let nvml = match Nvml::builder().lib_path(library.as_os_str()).init() {
        Ok(nvml) => &*Box::leak(Box::new(nvml)),
        Err(error) => return send(&Message::Unavailable(error.to_string())),
    };
    let version = nvml.sys_driver_version().ok();
    let count = match nvml.device_count() {
        Ok(count) => count,
        Err(error) => return send(&Message::Unavailable(error.to_string())),
    };
    let mut listening = false;
    for first in requests {
        send(&Message::Driver { version: version.clone(), count })?;
        for index in (first..count).chain(0..first.min(count)) {
            send(&Message::Gpu(Box::new(query::read(nvml, index))))?;
        }
        // Only now, so that a GPU that hangs here has not hidden the others.
        if !listening {
            listening = true;
            thread::Builder::new()
                .spawn(move || subscribe(nvml, count).map(|events| forward_xids(&events)))?;
        }
    }
    Ok(())
}

/// Reads on a thread of its own, to end the process even while a query hangs.
fn requests() -> io::Result<mpsc::Receiver<u32>> {
    let (sender, requests) = mpsc::sync_channel(1);
    thread::Builder::new().spawn(move || {
        for line in io::stdin().lines().map_while(Result::ok) {
            sender.try_send(line.trim().parse().unwrap_or(0)).ok();
        }
        process::exit(0);
    })?;
    Ok(requests)
}

/// `None` where there are no events, as on a vGPU. The kernel log still has the Xids.
fn subscribe(nvml: &Nvml, count: u32) -> Option<EventSet<'_>> {
    let xid = EventTypes::CRITICAL_XID_ERROR;
    let devices = (0..count).filter_map(|index| nvml.device_by_index(index).ok());
    let mut able = devices
        .filter(|device| device.supported_event_types().is_ok_and(|types| types.contains(xid)))
        .peekable();
    able.peek()?;
    able.try_fold(nvml.create_event_set().ok()?, |events, device| {
        device.register_events(xid, events).ok()
    })
}

fn forward_xids(events: &EventSet) -> io::Result<()> {
    const WAIT_MS: u32 = 60_000;
    /// A lost GPU makes every wait fail at once.
    const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(5);
    loop {
        match events.wait(WAIT_MS) {
            Ok(event) => {
                if let (Some(XidError::Value(code)), Ok(address)) =
                    (event.event_data, query::address(&event.device))
                {
                    send(&Message::Xid { address, code })?;
                }
            }
            Err(NvmlError::Timeout) => {}
            Err(_) => thread::sleep(PAUSE_AFTER_ERROR),
        }
    }
}

fn send(message: &Message) -> io::Result<()> {
    writeln!(io::stdout().lock(), "{}", serde_json::to_string(message)?)
}
