"""What an operator, a convention or a framework of your own is made of. See docs/extending.md."""

from .conventions._form import Callee as Callee
from .conventions._form import Form as Form
from .conventions._form import Send as Send
from .core.call import Call as Call
from .core.call import Expected as Expected
from .core.calling import invoke as invoke
from .core.contract import Contract as Contract
from .core.declaration import Declaration as Declaration
from .core.draws import Draws as Draws
from .core.executor import Executor as Executor
from .core.executor import Observation as Observation
from .core.executor import blaming_the_function as blaming_the_function
from .core.framework import Framework as Framework
from .core.framework import Request as Request
from .core.operator import Explaining as Explaining
from .core.operator import Operator as Operator
from .core.operator import Sizing as Sizing
from .core.precision import Precision as Precision
from .core.workload import Workload as Workload
from .frameworks.numpy.framework import FRAMEWORK as NUMPY  # noqa: F401
from .operators.rounding import Rounding as Rounding
from .operators.rounding import bounded_by_trials as bounded_by_trials
from .planning.axes import Axis as Axis
from .planning.axes import Case as Case
from .planning.axes import Space as Space
from .targets import Evidence as Evidence
