"""Drives the portal in headless Chromium.

browser.py look URL AXE PATH...   opens each page in each view, and prints the faults as JSON
browser.py use URL                uses it, says what it sees, and asks its caller for changes
browser.py stay URL               stays on pages while jobs end and the portal restarts, and tries small and paper pages
browser.py sort FILE              clicks the headings of a mailed page's first ranking, and prints what each shows as JSON
browser.py stray URL              visits another server on its host too, and tries what that one was sent
"""

import base64
import json
import os
import re
import socket
import sys
from contextlib import suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Thread
from urllib.parse import urlsplit

from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import WebDriverWait

sys.path.append(str(Path(__file__).parent.parent))
from page import browser  # noqa: E402

VIEWS = {"desktop": (1280, "light"), "phone": (375, "light"), "dark": (1280, "dark")}
AXE = """const done = arguments[0];
axe.run({resultTypes: ["violations"]}).then(({violations}) => done(violations
  .filter(({impact}) => ["serious", "critical"].includes(impact))
  .map(({id, nodes}) => `${id}: ${nodes[0].html}`)));"""
CHECKS = {
    "it is wider than the screen": "document.documentElement.scrollWidth > innerWidth",
    "a user's text became an element": "!!document.querySelector('main img, main b, main script')",
    "it fetched from elsewhere": "performance.getEntriesByType('resource').some(it => !it.name.startsWith(origin))",
    "its script did not run": "!document.querySelector('.scripted')",
}


def set_view(driver, width, scheme, height=900):
    screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": scheme}]})


def look(driver, origin, axe, *paths):
    faults, views, pictures = [], 0, os.environ.get("SLEDGER_SCREENSHOTS")
    for number, path in enumerate(paths):
        driver.get(origin + path)
        driver.execute_script(Path(axe).read_text())
        for view, (width, scheme) in VIEWS.items():
            set_view(driver, width, scheme)
            found = [fault for fault, check in CHECKS.items() if driver.execute_script(f"return {check}")]
            found += driver.execute_async_script(AXE)
            # Chromium logs the status of a page that refuses, which is the page's due.
            own_status = re.escape(driver.current_url) + r" - .* status of 40[04] "
            found += [entry["message"] for entry in driver.get_log("browser") if not re.match(own_status, entry["message"])]
            faults += [f"{path}, {view}: {fault}" for fault in found]
            views += 1
            if pictures:
                set_view(driver, width, scheme, driver.execute_script("return document.documentElement.scrollHeight"))
                driver.save_screenshot(f"{pictures}/{number:02}-{view}.png")
        if pictures:
            Path(f"{pictures}/{number:02}.pdf").write_bytes(base64.b64decode(driver.print_page()))
    print(json.dumps({"views": views, "faults": faults}))


def use(driver, origin):
    def text_of(selector):
        return " ".join(it.text for it in driver.find_elements(By.CSS_SELECTOR, selector))

    def await_text(selector, part):
        wait = WebDriverWait(driver, 60, 0.1, [StaleElementReferenceException])
        return wait.until(lambda _: part in (text := text_of(selector)) and text)

    def press(*keys):
        ActionChains(driver).send_keys(*keys).perform()

    print("address:", driver.current_url.removeprefix(origin))
    press(Keys.TAB)
    print("first stop:", driver.switch_to.active_element.text)
    press("/", "7", Keys.ENTER)
    print("searched:", await_text("h1", "Job 7"))

    driver.execute_cdp_cmd("Browser.grantPermissions", {"permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"]})
    driver.find_element(By.CSS_SELECTOR, "#facts summary").send_keys(Keys.ENTER)
    press(Keys.TAB, Keys.ENTER)
    copied = driver.execute_async_script("navigator.clipboard.readText().then(arguments[0])")
    print("copied:", copied.split(" --server")[0])

    input("stop the server\n")
    print("banner:", await_text("#offline", "server").split(":")[0])
    driver.refresh()
    print("reloaded:", text_of("h1"))
    input("start the server\n")
    print("recovered:", await_text("h1", "Job 7"))
    input("end the job\n")
    print("updated:", await_text("h1", "Completed"))

    driver.get(origin + "/jobs?period=all")
    driver.find_element(By.ID, "state").send_keys("CD", Keys.ENTER)
    await_text(".heading", "COMPLETED")
    print("filtered:", driver.current_url.removeprefix(origin), text_of("td.job_id"))
    driver.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": True})
    driver.refresh()
    print("without scripts:", text_of("td.job_id"))


def stay(driver, origin):
    def shown(selector):
        return " ".join(it.text for it in driver.find_elements(By.CSS_SELECTOR, selector) if it.is_displayed())

    def refresh():
        driver.execute_async_script("refresh().then(arguments[0])")

    driver.get(origin + "/?user=wren")
    driver.find_element(By.CSS_SELECTOR, "#further summary").click()
    driver.find_element(By.ID, "qos").send_keys("half-typ")
    input("start the job\n")
    WebDriverWait(driver, 60, 0.5, [StaleElementReferenceException]).until(lambda _: shown("#running td.job_id"))
    print("appeared:", shown("#running td.job_id"), driver.switch_to.active_element.get_property("value"))

    driver.get(origin + "/jobs/7")
    driver.execute_cdp_cmd("Browser.grantPermissions", {"permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"]})
    driver.find_element(By.CSS_SELECTOR, "#steps th button").click()
    driver.find_element(By.CSS_SELECTOR, "#steps th button").click()
    driver.find_element(By.CSS_SELECTOR, "#facts summary").click()
    driver.find_element(By.CSS_SELECTOR, "#facts .copy").click()
    driver.execute_script("getSelection().selectAllChildren(document.querySelector('h1'))")
    input("cancel the job\n")
    refresh()
    refresh()
    print("after a copy and a sort:", shown("h1"), shown("#steps td.step"))

    driver.get(origin + "/?user=wren")
    set_view(driver, *VIEWS["phone"])
    print("on a phone:", shown("#failed th"))
    driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
    driver.get(origin + "/statement?account=vision")
    print("totals on paper:", driver.find_element(By.TAG_NAME, "tfoot").value_of_css_property("display"))
    set_view(driver, *VIEWS["desktop"])

    driver.get(origin + "/?user=wren")
    input("restart the portal\n")
    refresh()
    print("restarted:", shown("#offline"))


def sort(driver, _):
    table, orders = driver.find_element(By.CSS_SELECTOR, "#consumers table"), []
    for button in table.find_elements(By.TAG_NAME, "button"):
        for _ in range(2):
            button.click()
            heading = button.find_element(By.XPATH, "..")
            names = [cell.text for cell in table.find_elements(By.CSS_SELECTOR, "tr:not([hidden]) td.name")]
            orders.append([heading.get_attribute("class").split()[-1], heading.get_attribute("aria-sort"), names])
    print(json.dumps(orders))


def serving(server):
    """Gives its host and port."""
    server.daemon_threads = True
    Thread(target=server.serve_forever, daemon=True).start()
    return f"127.0.0.1:{server.server_address[1]}"


def stray(driver, origin):
    first_url, portal, received = sys.argv[2], urlsplit(origin), []

    class Neighbour(BaseHTTPRequestHandler):
        def do_GET(self):
            received.append(dict(self.headers))
            self.send_response(401 if self.path == "/login" else 200)
            self.send_header("WWW-Authenticate", 'Basic realm="sledger web"')
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    class Tunnel(BaseRequestHandler):
        """Passes bytes on, as `ssh -L` does."""

        def handle(self):
            def copy(source, target):
                with suppress(OSError):
                    while chunk := source.recv(65536):
                        target.sendall(chunk)
                    target.shutdown(socket.SHUT_WR)

            with socket.create_connection((portal.hostname, portal.port)) as far:
                Thread(target=copy, args=(self.request, far), daemon=True).start()
                copy(far, self.request)

    def lets_in(headers):
        connection = HTTPConnection(portal.netloc)
        connection.request("GET", "/jobs", headers=headers)
        return connection.getresponse().status == 200

    def browse(url, label):
        driver.get(url)
        here = f"http://{urlsplit(url).netloc}"
        address = driver.execute_script("return document.baseURI").removeprefix(here)
        driver.find_element(By.LINK_TEXT, "Jobs").click()
        jobs = WebDriverWait(driver, 60).until(lambda _: driver.find_elements(By.CSS_SELECTOR, "td.job_id"))
        print(f"{label}:", address, driver.current_url.removeprefix(here), jobs[0].text)

    driver.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": True})
    browse(first_url, "first")
    browse(first_url.replace("/?", "/jobs/1?period=all&"), "again")
    tunnel = serving(ThreadingTCPServer(("127.0.0.1", 0), Tunnel))
    browse(first_url.replace(portal.netloc, tunnel), "tunnel")

    neighbour = serving(ThreadingHTTPServer(("127.0.0.1", 0), Neighbour))
    for path in ["/", "/jobs", "/login"]:
        driver.get(f"http://{neighbour}{path}")
    secret = first_url.split("=")[1]
    print("neighbour:", len(received) >= 3, secret in str(received), any(map(lets_in, received)))
    browse(input("restart the portal\n"), "restarted")


with browser() as chromium:
    task, url, *arguments = sys.argv[1:]
    set_view(chromium, *VIEWS["desktop"])
    chromium.get(url)
    tasks = {"look": look, "use": use, "stay": stay, "sort": sort, "stray": stray}
    tasks[task](chromium, f"http://{urlsplit(url).netloc}", *arguments)
