package eks

import (
	"go/ast"
	"go/parser"
	"go/token"
	"strconv"
)

const (
	kubeletMaxPods = 110
	mostPods       = 1_000_000
)

// A formula is nodeadm's maxPodsExpression. Its language is CEL, whose arithmetic
// on whole numbers is written as Go's. The zero value is the images' own formula.
type formula struct{ expression ast.Expr }

// parseFormula reports false for what is more than arithmetic.
func parseFormula(text string) (formula, bool) {
	const longest = 512
	if len(text) > longest {
		return formula{}, false
	}
	e, err := parser.ParseExpr(text)
	if err != nil {
		return formula{}, false
	}
	_, ok := evaluate(e, limits(3, 10))
	return formula{e}, ok
}

func limits(enis, addresses int) map[string]int64 {
	return map[string]int64{"default_enis": int64(enis), "ips_per_eni": int64(addresses), "max_pods": int64(enis*(addresses-1) + 2)}
}

// maxPods falls back to the images' formula where the expression fails, as nodeadm does.
func (f formula) maxPods(enis, addresses int) int {
	values := limits(enis, addresses)
	if n, ok := evaluate(f.expression, values); ok && n > 0 && n <= mostPods {
		return int(n)
	}
	return int(values["max_pods"])
}

func evaluate(e ast.Expr, values map[string]int64) (int64, bool) {
	switch e := e.(type) {
	case *ast.ParenExpr:
		return evaluate(e.X, values)
	case *ast.Ident:
		n, ok := values[e.Name]
		return n, ok
	case *ast.BasicLit:
		n, err := strconv.ParseInt(e.Value, 10, 32)
		return n, err == nil
	case *ast.BinaryExpr:
		x, xOK := evaluate(e.X, values)
		y, yOK := evaluate(e.Y, values)
		switch {
		case !xOK || !yOK:
		case e.Op == token.ADD:
			return x + y, true
		case e.Op == token.SUB:
			return x - y, true
		case e.Op == token.MUL:
			return x * y, true
		case e.Op == token.QUO && y != 0:
			return x / y, true
		case e.Op == token.REM && y != 0:
			return x % y, true
		}
	}
	return 0, false
}
