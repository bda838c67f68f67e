//! Taking a placement off clusters on an explicit order, which no budget, window or hold delays.

use fleetpost_api::delivery::DeliveryState;
use fleetpost_core::rollout::Step;

use super::Pass;

impl Pass<'_> {
    /// Withdraws from the members that are being emptied. The scheduler does not pick them again.
    pub(super) async fn empty_leaving_members(&mut self) -> anyhow::Result<()> {
        let roster = self.hub.members.roster.read();
        if !roster.members.values().any(|member| member.is_emptying) {
            return Ok(());
        }
        self.seats = self.held_seats();
        self.seats.retain(|seat| roster.members.get(seat.name()).is_some_and(|member| member.is_emptying));
        self.give_up_seats(true);
        let written = self.write_seats(DeliveryState::Withdraw).await;
        self.seats.clear();
        written.map(drop)
    }

    /// Drops every pick, and withdraws; `in_order`, only where no placement that depends on this one remains.
    pub(super) fn give_up_seats(&mut self, in_order: bool) {
        for index in 0..self.seats.len() {
            let wait = self.dependent_on(&self.seats[index]).filter(|_| in_order);
            let seat = &mut self.seats[index];
            seat.pick = None;
            (seat.step, seat.wait) =
                if seat.holds_placement() && wait.is_none() { (Step::Withdraw, None) } else { (Step::Stay, wait) };
        }
    }
}
