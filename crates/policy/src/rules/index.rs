//! Finds the few rules that could apply to a call, so that a long list costs little more than a short one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::OnceLock;

use ravenclaws_protocol::{Effect, Principal};
use regex::{RegexSet, RegexSetBuilder};
use serde::Serialize;
use serde_json::Value;

use super::when::{When, member};
use super::{Facts, Rule};
use crate::pattern::wildcard;

/// In longer text, each pattern's own search for its literals is faster than a set's, at its worst.
const SET_TEXT_BYTES: usize = 4096;
const SET_BYTES: usize = 16 << 20;

#[derive(Debug, Default, Serialize)]
#[serde(transparent)]
pub struct Rules {
    list: Vec<Rule>,
    /// By what their `tool` has before its first `*`.
    #[serde(skip)]
    groups: HashMap<String, Group>,
    #[serde(skip)]
    lengths: BTreeSet<usize>,
}

/// Places in the list.
#[derive(Debug, Default)]
struct Group {
    /// Rules that need an argument to be one of some strings: by that argument, and by each string.
    choosy: BTreeMap<String, HashMap<String, Vec<usize>>>,
    /// Rules that need an argument to match a pattern, by that argument.
    patterned: BTreeMap<String, Patterns>,
    others: Vec<usize>,
}

/// Patterns that are searched for in one pass, each with its rule's place.
#[derive(Debug, Default)]
struct Patterns {
    list: Vec<(String, usize)>,
    set: OnceLock<Option<RegexSet>>,
}

impl Patterns {
    fn places(&self, text: Option<&str>, visit: &mut impl FnMut(&usize)) {
        let build = || {
            RegexSetBuilder::new(self.list.iter().map(|(pattern, _)| pattern))
                .dfa_size_limit(SET_BYTES)
                .build()
                .ok()
        };
        let text = text.filter(|text| text.len() <= SET_TEXT_BYTES);
        match text.and_then(|text| Some(self.set.get_or_init(build).as_ref()?.matches(text))) {
            Some(found) if !found.matched_any() => {}
            Some(found) => found.iter().for_each(|index| visit(&self.list[index].1)),
            None => self
                .list
                .chunk_by(|a, b| a.1 == b.1)
                .for_each(|of_rule| visit(&of_rule[0].1)),
        }
    }
}

impl Group {
    fn places(&self, facts: Option<&Facts<'_>>, visit: &mut impl FnMut(&usize)) {
        self.others.iter().for_each(&mut *visit);
        let Some(facts) = facts else { return };
        for (argument, by_text) in &self.choosy {
            match member(facts.arguments(), argument)
                .flatten()
                .and_then(Value::as_str)
            {
                Some(text) => by_text
                    .get(text)
                    .into_iter()
                    .flatten()
                    .for_each(&mut *visit),
                None => by_text.values().flatten().for_each(&mut *visit),
            }
        }
        for (argument, patterns) in &self.patterned {
            patterns.places(
                member(facts.arguments(), argument)
                    .flatten()
                    .and_then(Value::as_str),
                visit,
            );
        }
    }
}

impl Rules {
    pub fn new(mut list: Vec<Rule>) -> Self {
        let mut groups = HashMap::<String, Group>::new();
        for (place, rule) in list.iter_mut().enumerate() {
            rule.place = Some(place);
            let group = groups
                .entry(rule.tool.split('*').next().unwrap_or_default().into())
                .or_default();
            let when = rule.when.as_ref().map(|condition| &condition.when);
            if let Some((argument, texts)) = when.and_then(When::choices) {
                let by_text = group.choosy.entry(argument.into()).or_default();
                texts
                    .into_iter()
                    .for_each(|text| by_text.entry(text.into()).or_default().push(place));
            } else if let Some((argument, patterns)) = when.and_then(When::patterns) {
                let kept = &mut group.patterned.entry(argument.into()).or_default().list;
                kept.extend(patterns.into_iter().map(|pattern| (pattern, place)));
            } else {
                group.others.push(place);
            }
        }
        Self {
            lengths: groups.keys().map(String::len).collect(),
            list,
            groups,
        }
    }

    /// What an allow rule for a tool with either name asks of its arguments.
    pub fn advice(&self, names: [&str; 2], who: &Principal) -> Option<String> {
        let is_meant = |rule: &&Rule| {
            rule.effect == Effect::Allow
                && rule.is_for(who)
                && names.iter().any(|name| wildcard(&rule.tool, name))
        };
        self.list.iter().filter(is_meant).find_map(Rule::advice)
    }

    /// The strictest rule that holds for a tool with either name, and the argument that it was in doubt of.
    /// Without `facts`, only rules that do not read the call count.
    pub fn strictest<'a>(
        &'a self,
        [name, other]: [&str; 2],
        facts: Option<&'a Facts<'a>>,
        applies: impl Fn(&Rule) -> bool,
    ) -> Option<(&'a Rule, Option<&'a str>)> {
        let rank = |place: usize| {
            (
                self.list[place].effect,
                &self.list[place].name,
                &self.list[place].tool,
                place,
            )
        };
        let mut best: Option<(usize, Option<&str>)> = None;
        for name in std::iter::once(name).chain((other != name).then_some(other)) {
            for group in self
                .lengths
                .range(..=name.len())
                .filter_map(|length| self.groups.get(name.get(..*length)?))
            {
                group.places(facts, &mut |&place| {
                    let rule = &self.list[place];
                    if best.is_none_or(|(best, _)| rank(place) > rank(best))
                        && wildcard(&rule.tool, name)
                        && applies(rule)
                    {
                        let held = facts.map_or_else(
                            || (!rule.is_about_calls()).then_some(None),
                            |facts| rule.test(facts),
                        );
                        best = held.map(|doubt| (place, doubt)).or(best);
                    }
                });
            }
        }
        best.map(|(place, doubt)| (&self.list[place], doubt))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use ravenclaws_protocol::Raw;
    use serde_json::json;

    use super::*;

    fn rule() -> impl Strategy<Value = Rule> {
        let matcher = select(vec![
            json!({"equals": "x"}),
            json!({"one_of": ["y", "z"]}),
            json!({"one_of": [2, 1]}),
            json!({"regex": ["^[xw]$", "(?i)Y"]}),
            json!({"glob": "x*"}),
            json!({"glob": "*.y"}),
            json!({"not": {"equals": "y"}}),
        ]);
        let when = prop::collection::btree_map("[pq]", matcher, 0..3);
        ("[ab*]{1,3}", select(vec!["allow", "ask", "deny"]), when).prop_map(
            |(tool, effect, when)| {
                let when = Some(when).filter(|when| !when.is_empty());
                serde_json::from_value(json!({"tool": tool, "effect": effect, "when": when}))
                    .unwrap()
            },
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn the_index_gives_the_effect_that_trying_every_rule_gives(
            list in prop::collection::vec(rule(), 0..8),
            names in ["[ab]{1,3}", "[abé]{1,3}"],
            arguments in prop::collection::btree_map("[pqP]", select(vec![json!("x"), json!("y"), json!("w"), json!("x\n.y"), json!(1), json!(null)]), 0..3),
        ) {
            let raw = Raw::from(json!(arguments));
            let facts = Facts::new(&raw, &|| Value::Null, &|_| None);
            let holds = |rule: &&Rule| names.iter().any(|name| wildcard(&rule.tool, name)) && rule.test(&facts).is_some();
            let rules = Rules::new(list.clone());
            let found = rules.strictest([&names[0], &names[1]], Some(&facts), |_| true);
            prop_assert_eq!(found.map(|(rule, _)| rule.effect), list.iter().filter(holds).map(|rule| rule.effect).max());
        }
    }
}
