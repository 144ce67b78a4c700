//! Collects what a snippet prints, within the limit on output.

use ravenclaws_protocol::text::truncate;

const CUT_NOTE: &str = "\n[cut here ([limits] output_kb)]\n";

pub(super) struct SnippetTranscript {
    text: String,
    max_bytes: usize,
}

impl SnippetTranscript {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self {
            text: String::new(),
            max_bytes,
        }
    }

    /// The line that reaches the limit is cut there, and later lines are dropped.
    pub(super) fn push_line(&mut self, line: &str) {
        let room = self.max_bytes.saturating_sub(self.text.len());
        if room == 0 {
            return;
        }

        self.text.push_str(truncate(line, room));
        if line.len() >= room {
            self.text.push_str(CUT_NOTE);
        } else {
            self.text.push('\n');
        }
    }

    /// The whole text, ending with `last_line`. That line has the whole limit to itself, so that
    /// printing cannot crowd out the snippet's result.
    pub(super) fn finish(self, last_line: &str) -> String {
        let mut ending = Self::new(self.max_bytes);
        ending.push_line(last_line);

        let text = self.text + &ending.text;
        text.trim_end_matches('\n').into()
    }
}
