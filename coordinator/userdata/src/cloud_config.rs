//! The cloud-config part, which carries every file so that no file's text passes through a shell.
//!
//! It is written as JSON, which is YAML in which no string can be taken for anything else.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::mime::{CLOUD_CONFIG, Part};

#[derive(Default)]
pub(crate) struct CloudConfig {
    files: Vec<Value>,
    pub power_off: bool,
}

impl CloudConfig {
    pub(crate) fn add_file(&mut self, path: &str, content: &str) {
        self.add_file_with_mode(path, content, "0644");
    }

    pub(crate) fn add_file_with_mode(&mut self, path: &str, content: &str, mode: &str) {
        // YAML 1.1 refuses or folds some characters that JSON leaves as they are.
        let plain = content.bytes().all(|byte| byte < 0x7f);
        self.files.push(match plain {
            true => json!({"path": path, "permissions": mode, "content": content}),
            false => json!({"path": path, "permissions": mode, "encoding": "b64", "content": BASE64_STANDARD.encode(content)}),
        });
    }

    pub(crate) fn into_part(self) -> Option<Part> {
        if self.files.is_empty() {
            return None;
        }
        let mut config = json!({
            // By default this part's list of files would replace the list in the user's.
            "merge_how": "list(append)+dict(no_replace,recurse_list)+str()",
            "write_files": self.files,
        });
        if self.power_off {
            config["power_state"] = json!({"mode": "poweroff"});
        }
        Some(Part::new(CLOUD_CONFIG, format!("#cloud-config\n{config}\n")))
    }
}
