package kubernetes

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// refuse quotes the request's token, as a careless proxy might.
func refuse(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(code)
		fmt.Fprintf(w, `{"message":%q}`, r.Header.Get("Authorization"))
	}
}

func answer(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, text) }
}

// halfAList gives a first page without the other Nodes, and no second one.
func halfAList(w http.ResponseWriter, r *http.Request) {
	if r.FormValue("continue") != "" {
		refuse(http.StatusInternalServerError)(w, r)
		return
	}
	answer(`{"metadata":{"resourceVersion":"1","continue":"more"},"items":[{"metadata":{"name":"self"},"spec":{"podCIDRs":["10.244.0.0/24"]}}]}`)(w, r)
}

func TestEachFaultHasItsMessageAndCostsNoRoute(t *testing.T) {
	for says, fault := range map[string]http.HandlerFunc{
		"401 Unauthorized":         refuse(http.StatusUnauthorized),
		"403 Forbidden":            refuse(http.StatusForbidden),
		"throttling":               refuse(http.StatusTooManyRequests),
		"is failing":               halfAList,
		"no answer in":             func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"not the Kubernetes API's": answer("<html>"),
		"has no resource version":  answer("{}"),
	} {
		t.Run(says, func(t *testing.T) {
			r := newRig(t, plainSpec)
			if says == "no answer in" {
				r.patience = time.Second
			}
			r.putSelf()
			r.put("b", 1, "10.0.1.1", "10.244.1.0/24")
			r.api.Fail(fault)
			stop := r.start()
			r.awaitLog(says)
			r.wantUntouched()
			r.api.Fail(nil)
			r.awaitReady()
			stop()

			r.api.Fail(fault)
			r.start()
			r.awaitLog(says)
			r.awaitWays("10.244.1.0/24 at 10.0.1.1")
			if log := r.read("log"); r.read(cniFile) == "" || strings.Contains(log, sandbox.NodesToken) {
				t.Errorf("the CNI file went, or the token was logged:\n%s", log)
			}
		})
	}
}

func TestAnUnverifiedServerIsToldNothing(t *testing.T) {
	r := newRig(t, plainSpec)
	r.api.Fail(func(http.ResponseWriter, *http.Request) { t.Error("a request was sent") })
	r.config.Server = strings.Replace(r.api.URL, "127.0.0.1", "localhost", 1) // which its certificate does not name
	r.start()
	r.awaitLog("certificate that does not verify")
	r.wantUntouched()
}

func TestWhatChangedInAnOutageIsCaughtUp(t *testing.T) {
	r := newRig(t, plainSpec)
	r.putSelf()
	r.put("b", 1, "10.0.1.1", "10.244.1.0/24")
	r.start()
	r.awaitReady()
	r.api.Fail(refuse(http.StatusServiceUnavailable))
	r.awaitLog("is failing")
	r.api.Delete("b")
	r.put("c", 1, "10.0.1.2", "10.244.2.0/24")
	r.awaitWays("10.244.1.0/24 at 10.0.1.1")
	r.api.Fail(nil)
	r.awaitWays("10.244.2.0/24 at 10.0.1.2")
	r.awaitLog("the nodes are known again")
}

func TestRetryAfterIsHonoured(t *testing.T) {
	r := newRig(t, plainSpec)
	asked := make(chan time.Time, 100)
	r.api.Fail(func(w http.ResponseWriter, _ *http.Request) {
		asked <- time.Now()
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	r.start()
	r.await("a second request", func() bool { return len(asked) >= 2 })
	if first, second := <-asked, <-asked; second.Sub(first) < time.Second {
		t.Errorf("it asked again after %s", second.Sub(first))
	}
}
