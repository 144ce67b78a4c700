//! Finds the few rules that could apply to a call, so that a long list costs little more than a
//! short one.
//!
//! The index only skips rules that cannot apply. Every candidate is still tested in full.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::OnceLock;

use ravenclaws_protocol::{Effect, Principal};
use regex::{RegexSet, RegexSetBuilder, SetMatches};
use serde::Serialize;

use super::{CallFacts, Rule, RuleMatch};
use crate::pattern::wildcard_matches;

/// In longer text, each regex's own search for its literals is faster than a set's worst case.
const MAX_REGEX_SET_TEXT_BYTES: usize = 4096;
const MAX_REGEX_SET_DFA_BYTES: usize = 16 * 1024 * 1024;

/// All of a policy's rules. They are serialised as a plain list.
#[derive(Debug, Default, Serialize)]
#[serde(transparent)]
pub struct Rules {
    list: Vec<Rule>,
    /// The rules, by the part of their `tool` before its first `*`.
    #[serde(skip)]
    buckets: HashMap<String, RuleBucket>,
    /// The lengths of the keys of `buckets`, so that only those prefixes of a name are looked up.
    #[serde(skip)]
    prefix_lengths: BTreeSet<usize>,
}

impl Rules {
    pub fn new(mut list: Vec<Rule>) -> Self {
        let mut buckets = HashMap::<String, RuleBucket>::new();
        for (index, rule) in list.iter_mut().enumerate() {
            rule.index = Some(index);
            let prefix = rule.tool.split('*').next().unwrap_or_default();
            buckets.entry(prefix.into()).or_default().add(index, rule);
        }

        let prefix_lengths = buckets.keys().map(String::len).collect();
        Self {
            list,
            buckets,
            prefix_lengths,
        }
    }

    /// Says what an allow rule for a tool with either name demands of its arguments.
    pub(crate) fn advice(&self, tool_names: [&str; 2], principal: &Principal) -> Option<String> {
        self.list
            .iter()
            .filter(|rule| rule.effect == Effect::Allow && rule.applies_to(principal))
            .filter(|rule| {
                tool_names
                    .iter()
                    .any(|name| wildcard_matches(&rule.tool, name))
            })
            .find_map(Rule::advice)
    }

    /// The strictest rule that is `eligible` and matches a call of a tool with either name.
    ///
    /// Without `facts`, only the rules that do not read the call count.
    pub(crate) fn strictest<'a>(
        &'a self,
        tool_names: [&str; 2],
        facts: Option<&'a CallFacts<'a>>,
        eligible: impl Fn(&Rule) -> bool,
    ) -> Option<RuleMatch<'a>> {
        let distinct_names = if tool_names[0] == tool_names[1] {
            &tool_names[..1]
        } else {
            &tool_names[..]
        };

        let mut strictest: Option<RuleMatch<'a>> = None;
        for name in distinct_names {
            self.visit_candidates(name, facts, &mut |index| {
                let rule = &self.list[index];
                if let Some(current) = &strictest
                    && rank(rule) <= rank(current.rule)
                {
                    return;
                }
                if wildcard_matches(&rule.tool, name)
                    && eligible(rule)
                    && let Some(matched) = rule.match_call(facts)
                {
                    strictest = Some(matched);
                }
            });
        }
        strictest
    }

    /// Calls `visit` with the index of each rule that could match a call of `tool_name`.
    fn visit_candidates(
        &self,
        tool_name: &str,
        facts: Option<&CallFacts<'_>>,
        visit: &mut impl FnMut(usize),
    ) {
        for &length in self.prefix_lengths.range(..=tool_name.len()) {
            if let Some(prefix) = tool_name.get(..length)
                && let Some(bucket) = self.buckets.get(prefix)
            {
                bucket.visit_candidates(facts, visit);
            }
        }
    }
}

/// Orders rules by strictness. Ties go by name and tool before position, so that the order of the
/// list has as little say as possible in which rule is reported.
fn rank(rule: &Rule) -> (Effect, Option<&str>, &str, Option<usize>) {
    (rule.effect, rule.name.as_deref(), &rule.tool, rule.index)
}

/// The indices of the rules whose `tool` starts with one prefix.
#[derive(Debug, Default)]
struct RuleBucket {
    /// Rules that need an argument to be one of some strings: by that argument, then by string.
    by_string: BTreeMap<String, HashMap<String, Vec<usize>>>,
    /// Rules that need an argument to match a regex or a glob, by that argument.
    by_regex: BTreeMap<String, RegexIndex>,
    /// All other rules, which are always candidates.
    unindexed: Vec<usize>,
}

impl RuleBucket {
    fn add(&mut self, rule_index: usize, rule: &Rule) {
        let Some(condition) = &rule.when else {
            self.unindexed.push(rule_index);
            return;
        };

        if let Some(required) = condition.parsed.required_strings() {
            let rules_by_string = self.by_string.entry(required.argument.into()).or_default();
            for string in required.alternatives {
                let rule_indices = rules_by_string.entry(string.into()).or_default();
                rule_indices.push(rule_index);
            }
        } else if let Some(required) = condition.parsed.required_regexes() {
            let regex_index = self.by_regex.entry(required.argument.into()).or_default();
            for regex in required.alternatives {
                regex_index.regexes.push(RuleRegex { regex, rule_index });
            }
        } else {
            self.unindexed.push(rule_index);
        }
    }

    fn visit_candidates(&self, facts: Option<&CallFacts<'_>>, visit: &mut impl FnMut(usize)) {
        visit_all(&self.unindexed, visit);

        // The other rules all read the call's arguments.
        let Some(facts) = facts else {
            return;
        };

        for (argument, rules_by_string) in &self.by_string {
            let Some(text) = facts.string_argument(argument) else {
                // The argument is in doubt, which can make any of these rules apply.
                for rule_indices in rules_by_string.values() {
                    visit_all(rule_indices, visit);
                }
                continue;
            };
            if let Some(rule_indices) = rules_by_string.get(text) {
                visit_all(rule_indices, visit);
            }
        }

        for (argument, regex_index) in &self.by_regex {
            regex_index.visit_candidates(facts.string_argument(argument), visit);
        }
    }
}

fn visit_all(rule_indices: &[usize], visit: &mut impl FnMut(usize)) {
    for &rule_index in rule_indices {
        visit(rule_index);
    }
}

/// The regexes that rules have for one argument, which are searched for in one pass.
#[derive(Debug, Default)]
struct RegexIndex {
    /// The regexes of one rule are next to each other.
    regexes: Vec<RuleRegex>,
    /// Compiled at its first use. It holds `None` if the set cannot be compiled.
    set: OnceLock<Option<RegexSet>>,
}

#[derive(Debug)]
struct RuleRegex {
    regex: String,
    rule_index: usize,
}

impl RegexIndex {
    /// `text` is the argument's value, or `None` if the argument is in doubt.
    fn visit_candidates(&self, text: Option<&str>, visit: &mut impl FnMut(usize)) {
        let Some(matches) = text.and_then(|text| self.search(text)) else {
            // Nothing can be ruled out, so each rule is a candidate, once.
            for of_one_rule in self.regexes.chunk_by(|a, b| a.rule_index == b.rule_index) {
                visit(of_one_rule[0].rule_index);
            }
            return;
        };

        if matches.matched_any() {
            for position in matches.iter() {
                visit(self.regexes[position].rule_index);
            }
        }
    }

    /// Finds the regexes that match `text`. Returns `None` if the set cannot be used for it.
    fn search(&self, text: &str) -> Option<SetMatches> {
        if text.len() > MAX_REGEX_SET_TEXT_BYTES {
            return None;
        }
        let set = self.set.get_or_init(|| self.compile()).as_ref()?;
        Some(set.matches(text))
    }

    fn compile(&self) -> Option<RegexSet> {
        RegexSetBuilder::new(self.regexes.iter().map(|entry| &entry.regex))
            .dfa_size_limit(MAX_REGEX_SET_DFA_BYTES)
            .build()
            .ok()
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;
    use ravenclaws_protocol::Raw;
    use serde_json::{Value, json};

    use super::*;

    fn any_rule() -> impl Strategy<Value = Rule> {
        let matcher = select(vec![
            json!({"equals": "x"}),
            json!({"one_of": ["y", "z"]}),
            json!({"one_of": [2, 1]}),
            json!({"regex": ["^[xw]$", "(?i)Y"]}),
            json!({"glob": "x*"}),
            json!({"glob": "*.y"}),
            json!({"not": {"equals": "y"}}),
        ]);
        let effect = select(vec!["allow", "ask", "deny"]);
        let when = btree_map("[pq]", matcher, 0..3);

        ("[ab*]{1,3}", effect, when).prop_map(|(tool, effect, when)| {
            let when = if when.is_empty() { None } else { Some(when) };
            serde_json::from_value(json!({"tool": tool, "effect": effect, "when": when})).unwrap()
        })
    }

    fn any_arguments() -> impl Strategy<Value = BTreeMap<String, Value>> {
        let value = select(vec![
            json!("x"),
            json!("y"),
            json!("w"),
            json!("x\n.y"),
            json!(1),
            json!(null),
        ]);
        btree_map("[pqP]", value, 0..3)
    }

    fn assert_index_agrees_with_scan(list: &[Rule], names: [&str; 2], arguments: Value) {
        let raw = Raw::from(arguments);
        let facts = CallFacts::new(&raw, &|| Value::Null, &|_| None);

        let by_scan = list
            .iter()
            .filter(|rule| names.iter().any(|name| wildcard_matches(&rule.tool, name)))
            .filter(|rule| rule.match_call(Some(&facts)).is_some())
            .map(|rule| rule.effect)
            .max();

        let rules = Rules::new(list.to_vec());
        let by_index = rules.strictest(names, Some(&facts), |_| true);
        assert_eq!(by_index.map(|matched| matched.rule.effect), by_scan);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            cases: 2000,
            ..ProptestConfig::default()
        })]

        #[test]
        fn the_index_gives_the_effect_that_trying_every_rule_gives(
            list in vec(any_rule(), 0..8),
            names in ["[ab]{1,3}", "[abé]{1,3}"],
            arguments in any_arguments(),
        ) {
            assert_index_agrees_with_scan(&list, [&names[0], &names[1]], json!(arguments));
        }
    }
}
