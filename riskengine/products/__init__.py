"""The registry of products."""

from riskengine.products.american import American
from riskengine.products.asian import Asian
from riskengine.products.autocallable import Autocallable
from riskengine.products.barrier import Barrier
from riskengine.products.base import Product
from riskengine.products.basket import Basket
from riskengine.products.bermudan import Bermudan
from riskengine.products.cash import Cash, DatedCash
from riskengine.products.clause_convertible import ClauseConvertible
from riskengine.products.default_convertible import DefaultConvertible
from riskengine.products.digital import Digital
from riskengine.products.equity_swap import EquitySwap
from riskengine.products.european import European
from riskengine.products.forward import Forward, Future
from riskengine.products.lookback import Lookback
from riskengine.products.mandatory_convertible import MandatoryConvertible
from riskengine.products.script import Scripted
from riskengine.products.split_convertible import SplitConvertible
from riskengine.products.stock import Stock
from riskengine.products.variance_swap import VarianceSwap
from riskengine.registry import Registry

PRODUCTS: Registry[Product] = Registry(
    "product",
    Stock(),
    Cash(),
    European(),
    Digital(),
    American(),
    Bermudan(),
    Asian(),
    Barrier(),
    Lookback(),
    SplitConvertible(),
    ClauseConvertible(),
    DefaultConvertible(),
    MandatoryConvertible(),
    DatedCash(),
    Future(),
    Forward(),
    EquitySwap(),
    VarianceSwap(),
    Basket(),
    Autocallable(),
    Scripted(),
)
