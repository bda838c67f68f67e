//! Headless Chromium, driven through its debugging pipe.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use base64::Engine;
use fleetpost_e2e::*;
use tempfile::TempDir;

pub struct Browser {
    process: Child,
    answers: BufReader<ChildStdout>,
    last_id: u64,
    session: Option<String>,
    _profile: TempDir,
}

impl Browser {
    pub fn start(chromium: &Path) -> Self {
        let profile = tempfile::tempdir().unwrap();
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --remote-debugging-pipe";
        // Chromium wants the pipe on descriptors 3 and 4, and ends when it closes.
        let mut process = Command::new("sh")
            .args(["-c", r#"exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "sh"])
            .arg(chromium)
            .args(flags.split_whitespace())
            .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .arg("about:blank")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let answers = BufReader::new(process.stdout.take().unwrap());
        let mut browser = Self { process, answers, last_id: 0, session: None, _profile: profile };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        let attached = browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}));
        browser.session = Some(text(&attached["sessionId"]).to_owned());
        browser
    }

    /// Null if the call failed, as one does that meets a navigation.
    fn call(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut request = json!({"id": self.last_id, "method": method, "params": params});
        self.session.iter().for_each(|session| request["sessionId"] = json!(session));
        write!(self.process.stdin.as_mut().unwrap(), "{request}\0").unwrap();
        loop {
            let mut message = Vec::new();
            self.answers.read_until(0, &mut message).unwrap();
            assert!(message.pop().is_some(), "Chromium has ended");
            let mut message: Value = serde_json::from_slice(&message).unwrap();
            if message["id"] == self.last_id {
                return message["result"].take();
            }
        }
    }

    pub fn open(&mut self, url: &str) {
        self.call("Page.navigate", json!({"url": url}));
    }

    pub fn evaluate(&mut self, script: &str) -> Value {
        self.call("Runtime.evaluate", json!({"expression": script, "returnByValue": true}))["result"]["value"].take()
    }

    /// Waits until the page shows these words, and returns all that it shows.
    #[track_caller]
    pub fn shows(&mut self, words: &str) -> String {
        eventually(words, || text(&self.evaluate("document.body.innerText")).to_owned(), |shown| shown.contains(words))
    }

    pub fn focused(&mut self) -> String {
        text(&self.evaluate("document.activeElement.closest('a')?.innerText")).to_owned()
    }

    #[track_caller]
    pub fn tab_to(&mut self, link: &str) {
        let reached = (0..100).any(|_| {
            self.press("Tab", 9);
            self.focused() == link
        });
        assert!(reached, "the keyboard does not reach {link}");
    }

    pub fn press(&mut self, key: &str, code: u8) {
        for type_ in ["rawKeyDown", "keyUp"] {
            self.call("Input.dispatchKeyEvent", json!({"type": type_, "key": key, "windowsVirtualKeyCode": code}));
        }
    }

    /// Saves the page in `screenshots`, beside the binary.
    pub fn screenshot(&mut self, name: &str) {
        let size = json!({"width": 1000, "height": 860, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", size);
        let image = self.call("Page.captureScreenshot", json!({}));
        let folder = fleetpost_binary().with_file_name("screenshots");
        std::fs::create_dir_all(&folder).unwrap();
        let png = base64::prelude::BASE64_STANDARD.decode(text(&image["data"])).unwrap();
        std::fs::write(folder.join(format!("{name}.png")), png).unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        let _ = self.process.wait();
    }
}
