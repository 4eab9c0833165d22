//! The exit code and output of a run of the binary, with assertions on them.

use std::process::Child;

use serde_json::Value;

pub struct CommandOutput {
    /// `None` if a signal terminated the process.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub json: Value,
}

impl CommandOutput {
    pub fn wait_for(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self {
            code: output.status.code(),
            json: serde_json::from_str(&stdout).unwrap_or_default(),
            stdout,
            stderr,
        }
    }

    #[track_caller]
    pub fn assert_exit_code(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.combined_output());
        self
    }

    #[track_caller]
    pub fn assert_state(self, state: &str) -> Self {
        assert_eq!(self.json["state"], state, "{}", self.combined_output());
        self
    }

    #[track_caller]
    pub fn assert_passed(self) -> Self {
        self.assert_exit_code(0).assert_state("passed")
    }

    #[track_caller]
    pub fn assert_output_contains(self, expected: &str) -> Self {
        assert!(
            self.combined_output().contains(expected),
            "the output does not contain {expected:?}:\n{}",
            self.combined_output()
        );
        self
    }

    #[track_caller]
    pub fn assert_curve(self, curve: &[u64]) -> Self {
        assert_eq!(self.json["curve"], serde_json::json!(curve), "{}", self.combined_output());
        self
    }

    /// Asserts every finding's status and visit count, as in `F1 fixed 1, F2 open 2`.
    #[track_caller]
    pub fn assert_findings(self, expected: &str) -> Self {
        let findings = self.json["findings"].as_array().unwrap().iter();
        let actual: Vec<_> = findings
            .map(|finding| {
                format!("{} {} {}", finding["id"], finding["status"], finding["visits"])
                    .replace('"', "")
            })
            .collect();
        assert_eq!(actual.join(", "), expected, "{}", self.combined_output());
        self
    }

    pub fn combined_output(&self) -> String {
        format!("{}{}", self.stderr, self.stdout)
    }
}
