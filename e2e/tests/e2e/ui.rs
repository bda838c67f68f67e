//! The fleet page.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;

use fleetpost_e2e::*;
use fleetpost_sandbox::Process;

use crate::browser::Browser;
use crate::console::{assert_says, program};
use crate::site::{Twin, config_map};
use crate::web::{Web, envelope, members};

const MARKUP: &str = "<img src=x onerror=alert(1)>";

/// The process, and the address that it printed.
fn serve(fleet: &Fleet, kubeconfig: &Path) -> (Process, String) {
    let process = fleet.spawn(&unique("ui"), &["ui", "--kubeconfig", kubeconfig.to_str().unwrap()]);
    let url = eventually("an address", || process.log(), |log| log.starts_with("http") && log.ends_with('\n'));
    (process, url.trim().to_owned())
}

#[test]
fn the_page_is_read_only_local_and_shows_only_what_the_viewer_may_read() {
    let web = Web::new(Fleet::shared(), Twin::Namespaced);
    web.roll(json!({}));
    web.wait_done("1");
    web.hub.wait_ready("resourceenvelope", &format!("{}/web", web.namespace));
    let tenant = web.tenant();
    let (_process, url) = serve(web.fleet, tenant.path());
    let (address, secret) = url.trim_start_matches("http://").split_once('/').unwrap();
    assert!(address.starts_with("127.0.0.1:"));
    let ask = |method: &str, path: &str, host: &str| {
        let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
        let request = format!("{method} /{path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n");
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer
    };
    assert_says(
        &ask("GET", secret, address),
        &["200 OK", "default-src 'none'", &web.name, "cannot read memberclusters"],
    );
    let placement = format!("{secret}?placement={0}&namespace={0}", web.namespace);
    assert_says(&ask("GET", &placement, "localhost:9"), &["200 OK", "web:web.yaml", "3/3"]);
    assert_says(&ask("GET", &format!("{secret}?placement=any"), address), &["Nothing to show", "forbidden"]);
    assert_says(&ask("GET", &format!("{secret}?placement=a&namespace=..%2Fb"), address), &["Nothing to show"]);
    for host in ["example.com", "localhost.example.com:80", "127.0.0.1:80@example.com"] {
        assert_says(&ask("GET", secret, host), &["403 Forbidden"]);
    }
    assert_says(&ask("GET", "", address), &["404 Not Found"]);
    assert_says(&ask("POST", secret, address), &["405 Method Not Allowed"]);
}

#[test]
fn the_page_follows_a_rollout_in_a_browser_by_keyboard_alone() {
    let Some(chromium) = program(&["chromium", "chromium-browser"]) else { return };
    let fleet = Fleet::shared();
    let web = Web::new(fleet, Twin::Cluster);
    web.hub.apply_in(&web.namespace, envelope("ResourceEnvelope", "extra", json!({MARKUP: config_map("extra")})));
    let stages = json!([
        {"name": "canary", "labelSelector": members(&[1])},
        {"name": "rest", "labelSelector": members(&[2, 3]), "maxConcurrency": 2},
    ]);
    web.apply_twin("StagedUpdateStrategy", &web.namespace, json!({"stages": stages}));
    let apply = json!({"whenToApply": "IfNotDrifted"});
    web.roll(json!({"strategy": {"type": "External", "stagedStrategyName": web.namespace, "applyStrategy": apply}}));
    web.wait_done("1");

    let (process, url) = serve(fleet, &fleet.hub.kubeconfig);
    let mut browser = Browser::start(&chromium);
    browser.open(&format!("{url}?search={}", web.name));
    browser.shows("1 Ready");
    browser.tab_to(&web.name);
    browser.press("Enter", 13);
    assert_says(&browser.shows("Keys by clusters"), &[MARKUP, "canary ✓ Done", "3/3 ✓ ✓ ✓"]);

    let key = format!("{}/web:web.yaml", web.namespace);
    browser.tab_to(&key);
    fleet.member(2).patch("configmap", &format!("{}/extra", web.namespace), json!({"data": {"color": MARKUP}}));
    assert_says(&browser.shows("/data/color"), &["FoundDrifts", "2/3 ✕ ✓ ✓"]);
    assert_eq!(browser.evaluate("document.images.length"), 0);
    browser.screenshot("drift");
    web.publish("broken");
    browser.shows("ImagePullBackOff");
    browser.screenshot("rollout");
    eventually("the keyboard to keep its place", || browser.focused(), |focused| *focused == key);
    browser.press("Enter", 13);
    assert_says(&browser.shows("Causes for"), &["ImagePullBackOff", "rest – Not started"]);
    let elsewhere = "performance.getEntriesByType('resource').filter(r => !r.name.startsWith(location.origin)).length";
    assert_eq!(browser.evaluate(elsewhere), 0);

    browser.open(&url);
    browser.shows("Healthy");
    browser.screenshot("fleet");
    process.kill();
    browser.shows("out of date");
}
