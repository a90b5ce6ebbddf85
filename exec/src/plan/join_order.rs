//! Orders inner joins: again and again, the two parts whose join is the smallest are joined.
//!
//! So filtered tables and dimensions come first. Columns that equal each other form a class, any two of which can join.

use culvert_connector::{Error, Result};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use itertools::Itertools;

use super::Distribution;
use super::columns::{Col, Columns, used_by};
use super::estimate;
use super::node::{Join, JoinKind, Key, Node, Step};

/// Only the first parts, as they were written, are compared with each other: all pairs would take cubic time.
const MOST_COMPARED: usize = 24;
/// Copying a widened row to one of a cluster's tasks costs about so many look-ups.
const COPY_COST: f64 = 2.0;

pub fn arrange(
    relations: Vec<Node>,
    conditions: Vec<Expr>,
    columns: &mut Columns,
    distribution: Option<Distribution>,
) -> Result<Node> {
    let mut graph = Graph { classes: Vec::new(), others: Vec::new(), distribution };
    conditions.into_iter().for_each(|condition| graph.add(condition));
    let mut parts = relations.into_iter().map(|relation| graph.filtered(relation, columns)).collect_vec();
    while let Some((a, b)) = graph.best_pair(&parts, columns) {
        let (right, left) = (parts.remove(b), parts.remove(a));
        let equalities =
            graph.links(&left, &right).map(|(_, [a, b])| columns.expr(a).eq(columns.expr(b))).collect_vec();
        let others = graph.others.extract_if(.., |condition| spans(condition, &left, &right));
        let conditions = equalities.into_iter().chain(others).collect();
        parts.insert(a, join([left, right], JoinKind::Inner, conditions, columns)?);
    }
    parts.pop().filter(|_| graph.others.is_empty()).ok_or_else(|| Error::internal("a join's condition has no place"))
}

struct Graph {
    classes: Vec<Vec<Col>>,
    others: Vec<Expr>,
    distribution: Option<Distribution>,
}

impl Graph {
    fn add(&mut self, condition: Expr) {
        let pair = match &condition {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => Col::of(left).zip(Col::of(right)),
            _ => None,
        };
        // A column does not equal itself where it is NULL.
        let Some((a, b)) = pair.filter(|(a, b)| a != b) else { return self.others.push(condition) };
        let merged = self.classes.extract_if(.., |class| class.contains(&a) || class.contains(&b)).flatten();
        let merged = merged.chain([a, b]).unique().collect();
        self.classes.push(merged);
    }

    /// Applies the conditions that need no other relation.
    fn filtered(&mut self, relation: Node, columns: &Columns) -> Node {
        let mut conditions = self.others.extract_if(.., |condition| relation.can_compute(condition)).collect_vec();
        for class in &self.classes {
            let own = class.iter().filter(|column| relation.offers.contains(column));
            conditions.extend(own.tuple_windows().map(|(&a, &b)| columns.expr(a).eq(columns.expr(b))));
        }
        relation.filtered(conditions, columns)
    }

    /// Each class that both parts have, with a column of each.
    fn links<'a>(&'a self, left: &'a Node, right: &'a Node) -> impl Iterator<Item = (&'a [Col], [Col; 2])> {
        self.classes.iter().filter_map(move |class| {
            let member = |part: &Node| class.iter().copied().find(|column| part.offers.contains(column));
            Some((class.as_slice(), [member(left)?, member(right)?]))
        })
    }

    /// A join without keys comes last, however small it is.
    fn best_pair(&self, parts: &[Node], columns: &Columns) -> Option<(usize, usize)> {
        let most_rows = parts.iter().map(|part| part.size.rows).fold(0.0, f64::max);
        let cost = |(a, b): (usize, usize)| {
            let (left, right) = (&parts[a], &parts[b]);
            let least = |members: &[Col]| members.iter().map(|&column| columns.domain(column)).fold(f64::MAX, f64::min);
            let mut domains = self.links(left, right).map(|(class, _)| least(class)).collect_vec();
            let mut tests = 0;
            for condition in self.others.iter().filter(|condition| spans(condition, left, right)) {
                match as_key(condition, left, right) {
                    Some(_) => domains.push(least(&Vec::from_iter(used_by([condition])))),
                    None => tests += 1,
                }
            }
            let is_product = domains.is_empty();
            let rows = estimate::joined(JoinKind::Inner, [left.size, right.size], domains.into_iter(), tests).rows;
            (is_product, rows * (1.0 + COPY_COST * self.copies([left, right], rows, most_rows, columns)))
        };
        let pairs = (0..parts.len().min(MOST_COMPARED)).flat_map(|b| (0..b).map(move |a| (a, b)));
        let costs = pairs.map(|pair| (pair, cost(pair)));
        costs.min_by(|(_, a), (_, b)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))).map(|(pair, _)| pair)
    }

    /// On a cluster, a join that only widens a lesser table has those columns sent on to the largest one's tasks. Where
    /// they come from a small table, that can be sent there by itself.
    fn copies(&self, mut sides: [&Node; 2], rows: f64, most_rows: f64, columns: &Columns) -> f64 {
        sides.sort_by(|a, b| a.size.rows.total_cmp(&b.size.rows));
        let [smaller, larger] = sides;
        let only_widens = larger.size.rows < most_rows && rows > larger.size.rows / 2.0;
        let bytes = smaller.size.rows * columns.width(&smaller.offers);
        self.distribution.filter(|it| only_widens && it.is_small(bytes)).map_or(0.0, |it| it.slots as f64)
    }
}

fn spans(condition: &Expr, left: &Node, right: &Node) -> bool {
    used_by([condition]).iter().all(|column| left.offers.contains(column) || right.offers.contains(column))
}

/// The sides of an equality that each part can compute one of, and whether NULL equals NULL.
fn as_key<'a>(condition: &'a Expr, left: &Node, right: &Node) -> Option<([&'a Expr; 2], bool)> {
    let Expr::BinaryExpr(BinaryExpr { left: a, op: op @ (Operator::Eq | Operator::IsNotDistinctFrom), right: b }) =
        condition
    else {
        return None;
    };
    let fits =
        |[a, b]: &[&Expr; 2]| a.any_column_refs() && b.any_column_refs() && left.can_compute(a) && right.can_compute(b);
    let sides = [[a.as_ref(), b.as_ref()], [b.as_ref(), a.as_ref()]].into_iter().find(fits)?;
    Some((sides, *op == Operator::IsNotDistinctFrom))
}

/// One join, with as many of its conditions as possible made keys.
pub fn join([left, right]: [Node; 2], kind: JoinKind, conditions: Vec<Expr>, columns: &mut Columns) -> Result<Node> {
    let (mut lefts, mut rights, mut nulls, mut tests) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for condition in conditions {
        match as_key(&condition, &left, &right) {
            Some(([a, b], nulls_match)) if columns.data_type(a)? == columns.data_type(b)? => {
                lefts.push(("key", a.clone()));
                rights.push(("key", b.clone()));
                nulls.push(nulls_match);
            }
            _ => tests.push(condition),
        }
    }
    let ((left, lefts), (right, rights)) = (left.computing(lefts, columns)?, right.computing(rights, columns)?);
    let keys =
        itertools::izip!(lefts, rights, nulls).unique().map(|(a, b, nulls_match)| Key { columns: [a, b], nulls_match });
    Ok(Node::new(Step::Join(Join { kind, keys: keys.collect(), conditions: tests }), vec![left, right], columns))
}
