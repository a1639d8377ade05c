# Free checked bags for each passenger, by membership and cabin.
regular: { basic_economy: 0, economy: 1, business: 2 }
silver: { basic_economy: 1, economy: 2, business: 3 }
gold: { basic_economy: 2, economy: 3, business: 3 }
