//go:build e2e && linux

package browser

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

var screenshots = flag.String("screenshots", "", "save pictures of the pages in this `directory`")

// patience is for a loaded machine.
const patience = 8 * time.Minute

// A tab is Chromium with one page, driven by the DevTools protocol over a pipe.
type tab struct {
	t        *testing.T
	commands *os.File
	answers  *bufio.Reader
	session  string
	calls    int
	// complaints holds the page's exceptions and logged errors, and requests all that it asked for.
	complaints, requests []string
}

func newTab(t *testing.T) *tab {
	t.Helper()
	theirIn, commands, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	answers, theirOut, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	home := t.TempDir()
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--hide-scrollbars", "--remote-debugging-pipe", "--user-data-dir=" + home,
	}
	if os.Geteuid() == 0 { // as root, it does not start otherwise
		args = append(args, "--no-sandbox")
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	cmd := exec.CommandContext(ctx, "chromium", args...)
	cmd.Env, cmd.ExtraFiles = append(os.Environ(), "HOME="+home), []*os.File{theirIn, theirOut}
	var log strings.Builder
	cmd.Stderr, cmd.WaitDelay = &log, 10*time.Second
	if err := cmd.Start(); err != nil {
		t.Fatalf("these tests need chromium on the PATH: %v", err)
	}
	_, _ = theirIn.Close(), theirOut.Close()
	_ = answers.SetReadDeadline(time.Now().Add(patience))
	t.Cleanup(func() {
		_ = commands.Close() // at which it quits
		_ = cmd.Wait()
		cancel()
		_ = answers.Close()
		if t.Failed() {
			t.Log(log.String())
		}
	})

	b := &tab{t: t, commands: commands, answers: bufio.NewReader(answers)}
	var made struct{ TargetID, SessionID string }
	b.call("Target.createTarget", map[string]any{"url": "about:blank"}, &made)
	b.call("Target.attachToTarget", map[string]any{"targetId": made.TargetID, "flatten": true}, &made)
	b.session = made.SessionID
	for _, domain := range []string{"Page", "Runtime", "Log", "Network"} {
		b.call(domain+".enable", nil, nil)
	}
	b.resize(1440, 900)
	return b
}

type message struct {
	ID                    int
	Method                string
	Params, Result, Error json.RawMessage
}

// await reads messages until one is wanted, and keeps the events that tell of a fault.
func (b *tab) await(wanted func(message) bool) message {
	b.t.Helper()
	for {
		data, err := b.answers.ReadBytes(0)
		if err != nil {
			b.t.Fatalf("read from chromium: %v", err)
		}
		var m message
		b.decode(data[:len(data)-1], &m)
		switch m.Method {
		case "Runtime.exceptionThrown", "Log.entryAdded", "Page.javascriptDialogOpening":
			b.complaints = append(b.complaints, string(m.Params))
		case "Network.requestWillBeSent":
			var sent struct{ Request struct{ URL string } }
			b.decode(m.Params, &sent)
			b.requests = append(b.requests, sent.Request.URL)
		}
		if wanted(m) {
			return m
		}
	}
}

func (b *tab) decode(data []byte, into any) {
	b.t.Helper()
	if err := json.Unmarshal(data, into); err != nil {
		b.t.Fatalf("%v in %s", err, data)
	}
}

func (b *tab) send(method string, params map[string]any) {
	b.t.Helper()
	b.calls++
	data, err := json.Marshal(struct {
		ID      int            `json:"id"`
		Session string         `json:"sessionId,omitempty"`
		Method  string         `json:"method"`
		Params  map[string]any `json:"params,omitempty"`
	}{b.calls, b.session, method, params})
	if err == nil {
		_, err = b.commands.Write(append(data, 0))
	}
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b *tab) call(method string, params map[string]any, result any) {
	b.t.Helper()
	b.send(method, params)
	m := b.await(func(m message) bool { return m.ID == b.calls })
	if m.Error != nil {
		b.t.Fatalf("%s: %s", method, m.Error)
	}
	if result != nil {
		b.decode(m.Result, result)
	}
}

func (b *tab) resize(width, height int) {
	b.t.Helper()
	b.call("Emulation.setDeviceMetricsOverride", map[string]any{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}, nil)
}

// open shows a page from a file.
func (b *tab) open(page string) {
	b.t.Helper()
	path := filepath.Join(b.t.TempDir(), "report.html")
	if err := os.WriteFile(path, []byte(page), 0o644); err != nil {
		b.t.Fatal(err)
	}
	b.requests = nil
	b.load("Page.navigate", map[string]any{"url": "file://" + path})
}

func (b *tab) load(method string, params map[string]any) {
	b.t.Helper()
	b.send(method, params)
	b.await(func(m message) bool { return m.Method == "Page.loadEventFired" })
}

func (b *tab) eval(expression string, into any) {
	b.t.Helper()
	var out struct {
		Result           struct{ Value json.RawMessage }
		ExceptionDetails json.RawMessage
	}
	b.call("Runtime.evaluate", map[string]any{"expression": expression, "returnByValue": true}, &out)
	if out.ExceptionDetails != nil {
		b.t.Fatalf("%s: %s", expression, out.ExceptionDetails)
	}
	b.decode(out.Result.Value, into)
}

// click presses the mouse on the first element that matches the selector and holds the text.
func (b *tab) click(selector, text string) {
	b.t.Helper()
	args, _ := json.Marshal([]string{selector, text}) // strings always encode
	var at struct{ X, Y float64 }
	b.eval(`(([selector, text]) => {
		const e = [...document.querySelectorAll(selector)].find(e => e.textContent.includes(text));
		e.scrollIntoView({block: "nearest"});
		const r = e.getBoundingClientRect();
		return {x: r.x + r.width / 2, y: r.y + r.height / 2};
	})(`+string(args)+`)`, &at)
	for _, kind := range []string{"mousePressed", "mouseReleased"} {
		b.call("Input.dispatchMouseEvent", map[string]any{"type": kind, "x": at.X, "y": at.Y, "button": "left", "clickCount": 1}, nil)
	}
}

func (b *tab) press(keys ...string) {
	b.t.Helper()
	codes := map[string]int{"Tab": 9, "Enter": 13, "End": 35, "Home": 36, "ArrowLeft": 37, "ArrowUp": 38, "ArrowRight": 39, "ArrowDown": 40}
	for _, key := range keys {
		for _, kind := range []string{"keyDown", "keyUp"} {
			event := map[string]any{"type": kind, "key": key, "code": key, "windowsVirtualKeyCode": codes[key]}
			if key == "Enter" {
				event["text"] = "\r"
			}
			b.call("Input.dispatchKeyEvent", event, nil)
		}
	}
}

func (b *tab) photograph(name string) {
	b.t.Helper()
	if *screenshots == "" {
		return
	}
	var picture struct{ Data []byte }
	b.call("Page.captureScreenshot", nil, &picture)
	if err := os.WriteFile(filepath.Join(*screenshots, name+".png"), picture.Data, 0o644); err != nil {
		b.t.Fatal(err)
	}
}
