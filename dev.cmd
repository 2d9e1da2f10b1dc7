@echo off
rem Runs the script "dev" from PowerShell or cmd.exe. Some installers put only the launcher, py, on the PATH.
setlocal
set "launcher=py -3"
python -c "" >nul 2>&1
if %errorlevel% equ 0 set "launcher=python"
%launcher% "%~dp0dev" %*
exit /b %errorlevel%
