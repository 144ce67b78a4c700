//! Orders tools by how well they match a query.
//!
//! A term counts for more the fewer tools have it, and three times as much in a tool's name as in
//! the rest of its definition. A tool whose name is the whole query comes first.

use std::collections::BTreeSet;
use std::sync::Arc;

use ravenclaws_protocol::text::truncate;

use super::definition_of;
use crate::catalog::CatalogEntry;

const NAME_WEIGHT: f64 = 3.0;
const TEXT_WEIGHT: f64 = 1.0;
/// How much of a tool's title, description and argument names is searched.
const MAX_SEARCHED_BYTES: usize = 4096;
/// The English endings that are taken off a word, in the order in which they are tried.
const SUFFIXES: [&str; 7] = ["ing", "ies", "ed", "es", "s", "e", "y"];
/// An ending stays on a word if less than this would be left.
const MIN_STEM_BYTES: usize = 3;

pub(super) struct Query<'a> {
    /// The whole query, which may be a tool's name.
    pub exact_name: &'a str,
    pub terms: BTreeSet<String>,
}

struct Candidate<'a> {
    tool: &'a CatalogEntry,
    /// How strongly the tool matches each of the query's terms, in their order.
    weights: Vec<f64>,
}

/// The tools that match `query`, best first. Tools that match equally keep their order.
pub(super) fn rank_tools<'a>(
    tools: &'a [Arc<CatalogEntry>],
    query: &Query<'_>,
) -> Vec<&'a CatalogEntry> {
    let candidates: Vec<Candidate<'a>> = tools
        .iter()
        .map(|tool| Candidate::new(tool, query))
        .collect();
    let rarities: Vec<f64> = (0..query.terms.len())
        .map(|term_index| rarity(&candidates, term_index))
        .collect();

    let mut scored = Vec::new();
    for candidate in &candidates {
        let score = candidate.score(query, &rarities);
        if score > 0.0 {
            scored.push((score, candidate.tool));
        }
    }

    scored.sort_by(|(left, _), (right, _)| right.total_cmp(left));
    scored.into_iter().map(|(_score, tool)| tool).collect()
}

impl<'a> Candidate<'a> {
    fn new(tool: &'a CatalogEntry, query: &Query<'_>) -> Self {
        let name_terms = terms(&tool.name);
        let text_terms = terms(truncate(&searched_text(tool), MAX_SEARCHED_BYTES));

        let mut weights = Vec::with_capacity(query.terms.len());
        for term in &query.terms {
            let mut weight = 0.0;
            if name_terms.contains(term) {
                weight += NAME_WEIGHT;
            }
            if text_terms.contains(term) {
                weight += TEXT_WEIGHT;
            }
            weights.push(weight);
        }
        Self { tool, weights }
    }

    fn score(&self, query: &Query<'_>, rarities: &[f64]) -> f64 {
        if self.tool.name == query.exact_name {
            return f64::MAX;
        }
        self.weights
            .iter()
            .zip(rarities)
            .map(|(weight, rarity)| weight * rarity)
            .sum()
    }
}

/// The inverse document frequency of one of the query's terms.
fn rarity(candidates: &[Candidate<'_>], term_index: usize) -> f64 {
    let with_term = candidates
        .iter()
        .filter(|candidate| candidate.weights[term_index] > 0.0)
        .count();
    (1.0 + candidates.len() as f64 / with_term.max(1) as f64).ln()
}

/// A tool's title, its description and the names of its arguments.
fn searched_text(tool: &CatalogEntry) -> String {
    let definition = definition_of(tool);

    let mut texts = Vec::new();
    for key in ["title", "description"] {
        if let Some(text) = definition[key].as_str() {
            texts.push(text);
        }
    }
    if let Some(arguments) = definition["inputSchema"]["properties"].as_object() {
        texts.extend(arguments.keys().map(String::as_str));
    }
    texts.join(" ")
}

/// The words of `text` in lower case and without their endings, so that `listIssues` matches
/// "issue listing".
pub(super) fn terms(text: &str) -> BTreeSet<String> {
    split_camel_case(text)
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(|word| stem(word).to_owned())
        .collect()
}

/// Turns `listIssues` into `list issues`.
fn split_camel_case(text: &str) -> String {
    let mut spaced = String::new();
    let mut follows_lowercase = false;
    for character in text.chars() {
        if follows_lowercase && character.is_uppercase() {
            spaced.push(' ');
        }
        spaced.extend(character.to_lowercase());
        follows_lowercase = character.is_lowercase();
    }
    spaced
}

fn stem(word: &str) -> &str {
    for suffix in SUFFIXES {
        if let Some(stem) = word.strip_suffix(suffix)
            && stem.len() >= MIN_STEM_BYTES
        {
            return stem;
        }
    }
    word
}
