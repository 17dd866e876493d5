"""Balances that all runs share, so that one can change between two attempts at the same withdrawal."""

import asyncio

#: Deposits and withdrawals are alike, so a balance often returns to a value that an old request expects.
AMOUNT = 10
SCOPES = ("user", "app")


class TooLow(Exception):
    def __init__(self, balance):
        super().__init__(f"the balance is {balance}")
        self.balance = balance


async def withdraw(ctx, scope, name, faults, witness):
    """A refusal is followed by a deposit, so a withdrawal that is wrongly tried again may well succeed."""
    state = getattr(ctx, f"{scope}_state")

    async def debit(balance):
        witness.tried_to_withdraw(ctx, name, balance)
        await asyncio.sleep(faults.seconds(0.5))  # for other runs to change the balance meanwhile
        if balance < AMOUNT:
            raise TooLow(balance)
        return balance - AMOUNT

    try:
        left = await state.update("balance", debit, 0)
    except TooLow as refusal:
        witness.withdrew(ctx, name, scope, f"refused at {refusal.balance}: {refusal}")
        await state.incr("balance", AMOUNT)
    except Exception as error:
        witness.withdrew(ctx, name, scope, f"raised {error!r}")
        raise
    else:
        witness.withdrew(ctx, name, scope, f"left {left}")
