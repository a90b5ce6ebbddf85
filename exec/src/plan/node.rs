//! The plan while it is arranged. A node offers all the columns under it, until `physical` learns which are used.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use culvert_connector::Result;
use datafusion::common::UnnestOptions;
use datafusion::logical_expr::{AggregateUDF, Expr};
use datafusion::physical_plan::ExecutionPlan;

use super::columns::{Col, Cols, Columns, used_by};
use super::estimate::{self, Size};
use crate::operator::window::Rank;

pub struct Node {
    pub step: Step,
    pub inputs: Vec<Node>,
    pub offers: Cols,
    pub size: Size,
    /// The step above numbers its rows, which a cluster's tasks would each do from 0.
    pub is_gathered: bool,
    /// A LIMIT above takes its first rows, which tasks that shared them would race for.
    pub keeps_order: bool,
}

pub type SortKey = (Col, SortOptions);

pub enum Step {
    /// A plan that DataFusion or a connector has made.
    Source {
        plan: Arc<dyn ExecutionPlan>,
        columns: Vec<Col>,
        rows: f64,
        sample: Option<RecordBatch>,
    },
    Filter(Vec<Expr>),
    /// Adds columns. Each row comes once for each variant, which has an expression for each column.
    Extend {
        columns: Vec<Col>,
        variants: Vec<Vec<Expr>>,
    },
    Join(Join),
    Aggregate {
        keys: Vec<Col>,
        calls: Vec<Call>,
    },
    Window(Window),
    /// The first rows of each key, in order, and their number from 1.
    Top {
        keys: Vec<Col>,
        order: Vec<SortKey>,
        count: usize,
        number: Option<Col>,
    },
    Sort(Vec<SortKey>),
    Limit(usize),
    /// Each branch lists its own columns in the order of `columns`.
    Union {
        columns: Vec<Col>,
        branches: Vec<Vec<Col>>,
    },
    Unnest {
        list: Col,
        element: Col,
        options: UnnestOptions,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Left,
    Full,
    Semi,
    Anti,
    /// All the left rows, and in this column whether each is matched.
    Mark(Col),
}

pub struct Join {
    pub kind: JoinKind,
    pub keys: Vec<Key>,
    pub conditions: Vec<Expr>,
}

#[derive(Clone, Copy)]
pub struct Key {
    /// Left, then right.
    pub columns: [Col; 2],
    pub nulls_match: bool,
}

#[derive(Clone)]
pub struct Call {
    pub function: Arc<AggregateUDF>,
    pub arguments: Vec<Expr>,
    /// Its argument is the result of the same function over smaller groups.
    pub merges: bool,
    pub result: Col,
}

#[derive(Default)]
pub struct Window {
    pub partition: Vec<Col>,
    pub order: Vec<SortKey>,
    pub ranks: Vec<(Col, Rank)>,
    /// Over the whole partition.
    pub totals: Vec<Call>,
    /// Over the rows that tie with this one.
    pub peer_totals: Vec<Call>,
    /// Over the rows so far, and those that tie with this one.
    pub running: Vec<Call>,
    /// Those that DataFusion computes.
    pub framed: Vec<(Col, Expr)>,
}

impl Window {
    pub fn results(&self) -> impl Iterator<Item = Col> {
        let totals = self.totals.iter().chain(&self.peer_totals).chain(&self.running).map(|call| call.result);
        self.ranks.iter().map(|(column, _)| *column).chain(totals).chain(self.framed.iter().map(|(column, _)| *column))
    }
}

impl Step {
    fn exprs(&self) -> Vec<&Expr> {
        match self {
            Self::Filter(conditions) | Self::Join(Join { conditions, .. }) => conditions.iter().collect(),
            Self::Extend { variants, .. } => variants.iter().flatten().collect(),
            Self::Aggregate { calls, .. } => calls.iter().flat_map(|call| &call.arguments).collect(),
            Self::Window(Window { totals, peer_totals, running, framed, .. }) => {
                let arguments = totals.iter().chain(peer_totals).chain(running).flat_map(|call| &call.arguments);
                arguments.chain(framed.iter().map(|(_, call)| call)).collect()
            }
            Self::Source { .. }
            | Self::Top { .. }
            | Self::Sort(_)
            | Self::Limit(_)
            | Self::Union { .. }
            | Self::Unnest { .. } => Vec::new(),
        }
    }
}

impl Node {
    pub fn new(step: Step, mut inputs: Vec<Node>, columns: &Columns) -> Self {
        if step.exprs().into_iter().any(culvert_sql::numbers_rows) {
            inputs.iter_mut().for_each(|input| input.is_gathered = true);
        }
        if matches!(step, Step::Limit(_)) {
            inputs.iter_mut().for_each(Self::keep_order);
        }
        let below = |count| inputs.iter().take(count).flat_map(|input| &input.offers).copied();
        let offers = match &step {
            Step::Source { columns, .. } | Step::Union { columns, .. } => columns.iter().copied().collect(),
            Step::Filter(_) | Step::Sort(_) | Step::Limit(_) => below(1).collect(),
            Step::Extend { columns, .. } => below(1).chain(columns.iter().copied()).collect(),
            Step::Join(join) => match join.kind {
                JoinKind::Inner | JoinKind::Left | JoinKind::Full => below(2).collect(),
                JoinKind::Semi | JoinKind::Anti => below(1).collect(),
                JoinKind::Mark(mark) => below(1).chain([mark]).collect(),
            },
            Step::Aggregate { keys, calls } => {
                keys.iter().copied().chain(calls.iter().map(|call| call.result)).collect()
            }
            Step::Window(window) => below(1).chain(window.results()).collect(),
            Step::Top { number, .. } => below(1).chain(*number).collect(),
            Step::Unnest { list, element, .. } => below(1).filter(|column| column != list).chain([*element]).collect(),
        };
        Self {
            size: estimate::size(&step, &inputs, columns),
            step,
            inputs,
            offers,
            is_gathered: false,
            keeps_order: false,
        }
    }

    fn keep_order(&mut self) {
        self.keeps_order = true;
        if matches!(self.step, Step::Filter(_) | Step::Extend { .. } | Step::Unnest { .. }) {
            self.inputs.iter_mut().for_each(Self::keep_order);
        }
    }

    pub fn then(self, step: Step, columns: &Columns) -> Self {
        Self::new(step, vec![self], columns)
    }

    pub fn can_compute(&self, expr: &Expr) -> bool {
        used_by([expr]).is_subset(&self.offers)
    }

    /// The order and the count of its rows, if it is an ORDER BY with LIMIT.
    pub fn top_rows(&self) -> Option<(&[SortKey], usize)> {
        match &self.step {
            Step::Top { keys, order, count, .. } if keys.is_empty() => Some((order, *count)),
            _ => None,
        }
    }

    pub fn filtered(mut self, conditions: Vec<Expr>, columns: &Columns) -> Self {
        match self.step {
            _ if conditions.is_empty() => self,
            Step::Filter(earlier) => self.inputs.remove(0).then(Step::Filter([earlier, conditions].concat()), columns),
            _ => self.then(Step::Filter(conditions), columns),
        }
    }

    /// Gives a column for each named expression, and computes those that are none yet.
    pub fn computing<'a>(
        self,
        exprs: impl IntoIterator<Item = (&'a str, Expr)>,
        columns: &mut Columns,
    ) -> Result<(Self, Vec<Col>)> {
        let (mut all, mut added, mut computed) = (Vec::new(), Vec::new(), Vec::new());
        for (name, expr) in exprs {
            all.push(match Col::of(&expr) {
                Some(column) => column,
                None => {
                    added.push(columns.add_for(name, &expr)?);
                    computed.push(expr);
                    added[added.len() - 1]
                }
            });
        }
        let is_needed = !added.is_empty();
        let step = Step::Extend { columns: added, variants: vec![computed] };
        Ok((if is_needed { self.then(step, columns) } else { self }, all))
    }
}
