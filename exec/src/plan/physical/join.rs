//! Chooses the side of a join to hold, and sends its keys down the other as sieves.

use std::sync::Arc;

use culvert_connector::Result;
use itertools::Itertools;

use super::{Builder, Built, Sieves};
use crate::operator::join::{self as operator, Alone, Origin, Side, SieveSlot, SieveWanted};
use crate::plan::columns::{Col, Cols, used_by};
use crate::plan::node::{Join, JoinKind, Node};

const LEFT: usize = 0;
const RIGHT: usize = 1;
/// What a held row costs besides its columns, in bytes of them.
const ROW_COST: f64 = 32.0;

impl Builder<'_> {
    pub(super) fn join(
        &self,
        join: Join,
        inputs: Vec<Node>,
        wanted: &Cols,
        sieves: Sieves,
        rows: f64,
    ) -> Result<Built> {
        let tested = used_by(&join.conditions);
        let needed = [LEFT, RIGHT].map(|side| {
            let others = wanted.union(&tested).filter(|column| inputs[side].offers.contains(column)).copied();
            join.keys.iter().map(|key| key.columns[side]).chain(others).unique().collect_vec()
        });
        let bytes = [LEFT, RIGHT].map(|side| inputs[side].size.rows * (self.columns.width(&needed[side]) + ROW_COST));
        // Where they are alike, the left side streams through in its order.
        let (held, streamed) = if bytes[LEFT] < bytes[RIGHT] * 0.9 { (LEFT, RIGHT) } else { (RIGHT, LEFT) };
        let alone = match join.kind {
            JoinKind::Inner => [Alone::None, Alone::None],
            JoinKind::Left | JoinKind::Anti => [Alone::Unmatched, Alone::None],
            JoinKind::Full => [Alone::Unmatched, Alone::Unmatched],
            JoinKind::Semi => [Alone::Matched, Alone::None],
            JoinKind::Mark(_) => [Alone::All, Alone::None],
        };

        let mut sieves = hand_down(&join, &inputs, sieves);
        let mut own_sieves = Vec::new();
        let drops_unmatched = matches!(alone[streamed], Alone::None | Alone::Matched);
        for key in join.keys.iter().filter(|key| drops_unmatched && !key.nulls_match) {
            let data_type = self.columns.field(key.columns[held]).data_type();
            if !(data_type.is_nested() || data_type.is_floating() || data_type.is_null()) {
                let (slot, column) = (SieveSlot::default(), key.columns[streamed]);
                sieves[streamed].push((column, Arc::clone(&slot)));
                own_sieves.push((
                    key.columns[held],
                    self.columns.domain(column).min(inputs[streamed].size.unfiltered),
                    slot,
                ));
            }
        }
        let pairs = if join.keys.is_empty() { inputs[LEFT].size.rows * inputs[RIGHT].size.rows } else { rows };
        let mut built: Vec<_> = itertools::izip!(inputs, needed, sieves)
            .map(|(input, needed, sieves)| self.exactly(input, needed, sieves))
            .try_collect()?;
        let built = [built.remove(held), self.spread(built.remove(0), pairs)];

        let origin = |&column: &Col| {
            let found = built.iter().enumerate().find_map(|(side, built)| Some((side, built.position(column).ok()?)));
            found.map_or(Origin::IsMatched, |(side, column)| Origin::Input { side, column })
        };
        let side = |own: &Built, side: usize| -> Result<Side> {
            let keys = own.positions(join.keys.iter().map(|key| &key.columns[side]))?;
            Ok(Side { schema: self.columns.schema(&own.columns), keys, alone: alone[side] })
        };
        let wanted_sieve =
            |(column, domain, slot)| built[0].position(column).map(|column| SieveWanted { column, domain, slot });
        let operator = operator::Join {
            sides: [side(&built[0], held)?, side(&built[1], streamed)?],
            nulls_match: join.keys.iter().map(|key| key.nulls_match).collect(),
            conditions: self.conditions(&join.conditions, &self.columns.layout(&Vec::from_iter(tested.clone()))?)?,
            tested: tested.iter().map(origin).collect(),
            gives_pairs: matches!(join.kind, JoinKind::Inner | JoinKind::Left | JoinKind::Full),
            output: wanted.iter().map(origin).collect(),
            sieves: own_sieves.into_iter().map(wanted_sieve).try_collect()?,
            expected_bytes: bytes[held],
        };
        let built = self.meeting(built, &operator.sides, [bytes[held], bytes[streamed]]);
        let partitions = built[1].partitions();
        Ok(self.built(operator, built.into(), wanted.iter().copied().collect(), partitions, rows))
    }
}

/// Gives each sieve from above to the side that has its column. If that is a key, the other side's gets it too.
fn hand_down(join: &Join, inputs: &[Node], sieves: Sieves) -> [Sieves; 2] {
    let mut handed = [Vec::new(), Vec::new()];
    let needs_partner = matches!(join.kind, JoinKind::Inner | JoinKind::Semi);
    for (column, slot) in sieves {
        let side = if inputs[LEFT].offers.contains(&column) { LEFT } else { RIGHT };
        let keys = join.keys.iter().filter(|key| key.columns[side] == column && !key.nulls_match);
        // Where unmatched rows come out, the left side's sieve drops all those whose partners this would.
        for key in keys.filter(|_| needs_partner || side == LEFT) {
            handed[1 - side].push((key.columns[1 - side], Arc::clone(&slot)));
        }
        handed[side].push((column, slot));
    }
    handed
}
