//! Takes the kept checkpoint to each witness, and records what it says. The last checkpoint that each has cosigned is
//! marked in the state folder, so that all writers of a log share the work and the next proof starts there.

use std::io;
use std::time::Duration;

use futures_util::future::join_all;
use ravenclaws_config::audit::Witness;
use ravenclaws_protocol::{lock, sha256_hex};
use serde_json::json;

use super::client::{Answer, submit};
use crate::chain::Chain;
use crate::files::Source;
use crate::kept::{Kept, log_key};
use crate::log::Log;
use crate::proof::{Gatherer, consistency};
use crate::record::{members, now};
use crate::tree::{Hash, leaf_hash};
use crate::write::Draft;

const MARKS: &str = "witnessed";
const LOCK_RETRY: Duration = Duration::from_millis(10);

/// The proof that `kept` extends the tree of size `old`. Blocks.
fn proof(source: &Source, mark: Option<&Kept>, old: u64, kept: &Kept) -> io::Result<Vec<Hash>> {
    let shape = consistency(old, kept.size());
    if shape.is_empty() {
        return Ok(Vec::new());
    }
    let mark = mark.filter(|mark| mark.size() <= old);
    let at_mark = mark
        .map(|mark| source.lines_at(mark.place))
        .transpose()?
        .flatten();
    let chain = mark.filter(|_| at_mark.is_some()).and_then(Kept::chain);
    let mut lines = at_mark.map_or_else(|| source.lines_near(old), Ok)?;
    let mut has_line = lines.advance()?;
    let tree = chain
        .or_else(|| Chain::before(&lines.line).ok())
        .unwrap_or_default()
        .tree;
    if tree.size() > old {
        return Err(io::Error::other(format!(
            "it last saw {old} lines, and those that follow them are pruned; put the segments back"
        )));
    }
    let (mut gatherer, size) = (
        Gatherer::new(tree, std::slice::from_ref(&shape)),
        kept.size(),
    );
    while has_line && gatherer.tree.size() < size {
        gatherer.push(leaf_hash(&lines.line));
        has_line = lines.advance()?;
    }
    let is_whole = kept
        .checkpoint()
        .is_some_and(|checkpoint| checkpoint.root == gatherer.tree.root());
    let damaged = || {
        io::Error::other(
            "THE LOG WAS TAMPERED WITH: it does not match its checkpoint; run `ravenclaws audit verify`",
        )
    };
    gatherer
        .proof(&shape)
        .filter(|_| is_whole)
        .ok_or_else(damaged)
}

impl Log {
    fn mark_entry(&self, witness: &Witness) -> String {
        format!(
            "{MARKS}/{}-{}",
            log_key(&self.shared.source.path),
            &sha256_hex(witness.url.as_str())[..16]
        )
    }

    /// A mark that is lost only costs one more request.
    fn mark(&self, witness: &Witness) -> Option<Kept> {
        let mark = Kept::parse(&self.shared.state.read(&self.mark_entry(witness)).ok()??)?;
        mark.is_of(&lock(&self.shared.writer).chain.origin)
            .then_some(mark)
    }

    /// How many lines the witness is known to have seen.
    fn witnessed_by(&self, witness: &Witness) -> u64 {
        self.mark(witness).map_or(0, |mark| mark.size())
    }

    /// The least that any witness has seen. Other configs write the same log, so their witnesses count too.
    pub(crate) fn witnessed_by_all(&self) -> Option<u64> {
        let origin = lock(&self.shared.writer).chain.origin.clone();
        let files = std::fs::read_dir(self.shared.state.path(MARKS))
            .into_iter()
            .flatten()
            .flatten();
        let marks =
            files.filter_map(|file| Kept::parse(&std::fs::read_to_string(file.path()).ok()?));
        let named = self
            .context
            .keeping
            .witnesses
            .iter()
            .map(|witness| self.witnessed_by(witness));
        marks
            .filter(|mark| mark.is_of(&origin))
            .map(|mark| mark.size())
            .chain(named)
            .min()
    }

    fn has_news_for(&self, witness: &Witness) -> bool {
        let news = lock(&self.shared.writer).news;
        self.witnessed_by(witness) < news
    }

    /// Returns whether any had something to be told.
    pub(crate) async fn visit_witnesses(&self, wait: Duration, even_failing: bool) -> bool {
        let visit = async |witness: &Witness| {
            let visited = tokio::time::timeout(wait, self.visit(witness)).await;
            let visited = visited.unwrap_or_else(|_| {
                Err(io::Error::other(format!(
                    "no answer in {} s",
                    wait.as_secs()
                )))
            });
            let reason = visited
                .err()
                .map(|why| self.context.screen.text(&why.to_string()).into_owned());
            let trouble = reason.as_ref().map(|why| {
                format!(
                    "the witness {} has not cosigned the audit log: {why}",
                    witness.name()
                )
            });
            if self.shared.upkeep.tell(witness.url.as_str(), trouble) {
                self.note(
                    "unwitnessed",
                    &json!({"witness": witness.name(), "reason": reason}),
                );
            }
        };
        let due = self.context.keeping.witnesses.iter().filter(|witness| {
            (even_failing || !self.shared.upkeep.is_failing(witness.url.as_str()))
                && self.has_news_for(witness)
        });
        !join_all(due.map(visit).collect::<Vec<_>>())
            .await
            .is_empty()
    }

    async fn visit(&self, witness: &Witness) -> io::Result<()> {
        let (state, source, entry) = (
            &self.shared.state,
            &self.shared.source,
            self.mark_entry(witness),
        );
        let _guard = loop {
            match state.try_lock(&format!("{entry}.lock"))? {
                Some(guard) => break guard,
                None => tokio::time::sleep(LOCK_RETRY).await,
            }
        };
        let Some(kept) = Kept::load(state, &source.path)?.filter(|_| self.has_news_for(witness))
        else {
            return Ok(());
        };
        let (mark, size) = (self.mark(witness), kept.size());
        let mut old = mark.as_ref().map_or(0, Kept::size);
        for _ in 0..2 {
            if old > size {
                return Err(io::Error::other(format!(
                    "THE LOG WAS CUT OR REWRITTEN: the witness has seen {old} lines, more than it has"
                )));
            }
            let (source, mark, newest) = (source.clone(), mark.clone(), kept.clone());
            let proof =
                tokio::task::spawn_blocking(move || proof(&source, mark.as_ref(), old, &newest))
                    .await??;
            match submit(witness, old, &proof, &kept.note)
                .await
                .map_err(io::Error::other)?
            {
                Answer::Saw(seen) => old = seen,
                Answer::Cosigned(note) => {
                    // It holds public things alone, and redaction could break its signatures.
                    let details =
                        members(&json!({"witness": witness.name(), "note": note.to_string()}));
                    let about = note.checkpoint().map(|checkpoint| checkpoint.origin.into());
                    self.append(Draft {
                        about,
                        ..self.draft("cosignature", &now(), &details)
                    })
                    .await
                    .map_err(io::Error::other)?;
                    let (state, text) = (state.clone(), serde_json::to_string(&kept)?);
                    return tokio::task::spawn_blocking(move || state.write(&entry, &text, true))
                        .await?;
                }
            }
        }
        Err(io::Error::other(
            "someone else is submitting checkpoints of this log to it",
        ))
    }
}
